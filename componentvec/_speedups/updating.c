/* `copy`, `update` and `replace`. Each key is the path of a leaf, or of a group with such a dict. */
#include "speedups.h"

#define MAX_DEPTH 8

/* Follow a path's names as they are written, and add up where it starts. */
static Entry *
follow(Table *table, PyObject *path, Py_ssize_t *start)
{
    PyObject *names = PyUnicode_CheckExact(path) ? split_path(path) : NULL;
    Entry *entry = NULL;
    for (Py_ssize_t i = 0; names && i < PyList_GET_SIZE(names); i++) {
        if ((entry = table ? find(table, PyList_GET_ITEM(names, i)) : NULL) == NULL) {
            break;
        }
        *start += entry->start;
        table = entry->is_group ? table_of(entry->node) : NULL;
    }
    Py_XDECREF(names);
    return entry;
}

static bool
collect(Changes *changes, Table *table, Py_ssize_t offset, PyObject *tree, int depth)
{
    if (table == NULL || !PyDict_CheckExact(tree) || depth > MAX_DEPTH) {
        return false;
    }
    PyObject *path, *value;
    for (Py_ssize_t at = 0; PyDict_Next(tree, &at, &path, &value);) {
        Py_ssize_t start = offset;
        Entry *entry = follow(table, path, &start);
        if (entry && entry->is_group) {
            if (!collect(changes, table_of(entry->node), start, value, depth + 1)) {
                return false;
            }
            continue;
        }
        bool is_new = entry && changes->count < MAX_WRITES;
        for (int i = 0; is_new && i < changes->count; i++) {
            is_new = changes->writes[i].start != start;
        }
        if (!is_new) {
            return false;
        }
        changes->writes[changes->count].start = start;
        changes->writes[changes->count].size = entry->size;
        changes->writes[changes->count].shape = entry->node;
        changes->writes[changes->count++].value = Py_NewRef(value);
    }
    return true;
}

/* Nothing is stored until every value has passed. */
static Outcome
apply(Changes *changes, PyArrayObject *buffer)
{
    Span whole, span;
    cut_flat(&whole, buffer, 0, last_length(buffer));
    for (int i = 0; i < changes->count; i++) {
        PyObject *value = changes->writes[i].value;
        if (!cut(&span, buffer, changes->writes[i].start, changes->writes[i].shape) ||
            !accepts(&span, value, true) ||
            (PyArray_CheckExact(value) && overlaps((PyArrayObject *)value, &whole))) {
            return DECLINED;
        }
    }
    Outcome outcome = DONE;
    for (int i = 0; outcome == DONE && i < changes->count; i++) {
        bool fits = cut(&span, buffer, changes->writes[i].start, changes->writes[i].shape);
        outcome = fits ? store(&span, changes->writes[i].value) : DECLINED;
    }
    return outcome;
}

/* Return True, or decline. */
PyObject *
update(PyObject *self, PyObject *tree, PyObject *named)
{
    Container *x = (Container *)self;
    Table *table = is_instance(self, known.vector) ? layout_of(x) : NULL;
    Py_ssize_t offset = 0;
    PyArrayObject *buffer = table ? buffer_of(x, table, &offset) : NULL;
    /* Where values share their memory, the order of the writes would matter. */
    if (buffer ? !PyArray_ISWRITEABLE(buffer) || !PyArray_ISONESEGMENT(buffer)
               : table == NULL || x->backend == known.numpy) {
        return NULL;
    }
    offset = buffer ? offset : 0;
    Changes changes;
    changes.count = 0;
    bool is_plain = (tree == Py_None || collect(&changes, table, offset, tree, 0)) &&
                    collect(&changes, table, offset, named, 0);
    Outcome outcome = !is_plain ? DECLINED
                      : buffer  ? apply(&changes, buffer)
                                : update_foreign(x, table, &changes);
    while (changes.count) {
        Py_DECREF(changes.writes[--changes.count].value);
    }
    return outcome == DONE ? Py_NewRef(Py_True) : NULL;
}

PyObject *
replace(PyObject *self, PyObject *tree, PyObject *named)
{
    Container *x = (Container *)self;
    PyObject *data = is_instance(self, known.vector) ? data_of(x) : NULL;
    PyObject *copy = data ? PyArray_NewCopy((PyArrayObject *)data, NPY_CORDER) : NULL;
    PyObject *changed = copy ? wrap(copy, x->axis, layout_of(x)) : NULL;
    PyObject *done = changed ? update(changed, tree, named) : NULL;
    if (done == NULL) {
        Py_CLEAR(changed);
    }
    Py_XDECREF(done);
    Py_XDECREF(copy);
    Py_XDECREF(data);
    return changed;
}

PyObject *
copy_vector(PyObject *self)
{
    Container *x = (Container *)self;
    PyObject *data = Py_IS_TYPE(self, known.vector) ? data_of(x) : NULL;
    PyObject *copy = data ? PyArray_NewCopy((PyArrayObject *)data, NPY_CORDER) : NULL;
    PyObject *found = copy ? wrap(copy, x->axis, layout_of(x)) : NULL;
    Py_XDECREF(copy);
    Py_XDECREF(data);
    return found;
}
