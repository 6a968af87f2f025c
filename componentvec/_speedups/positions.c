/* Indexing a vector by one integer, one slice or an ellipsis. */
#include "speedups.h"

/* An integer that might be a component's name is left to Python, which refuses that. */
static inline bool
is_plain_index(Container *x, Table *table, PyObject *index)
{
    bool is_integer = PyLong_CheckExact(index) || Py_IS_TYPE(index, &PyLongArrType_Type);
    return is_instance((PyObject *)x, known.vector) &&
           (is_integer ? !table->has_numbers : PySlice_Check(index) || index == Py_Ellipsis);
}

/* Return the position that an index picks in a vector with no batch, or -1. */
static inline Py_ssize_t
position_of(PyArrayObject *buffer, Table *table, PyObject *index)
{
    if (PyArray_NDIM(buffer) != 1 || PySlice_Check(index) || index == Py_Ellipsis) {
        return -1;
    }
    Py_ssize_t at = PyLong_CheckExact(index) ? as_length(index) : PyArrayScalar_VAL(index, Long);
    if (at == -1 && PyErr_Occurred()) {
        PyErr_Clear();
        return -1;
    }
    at += at < 0 ? table->size : 0;
    return at < table->size ? at : -1;
}

static PyObject *
index_data(Container *x, PyObject *index)
{
    PyObject *data = data_of(x), *found = data ? PyObject_GetItem(data, index) : NULL;
    Py_XDECREF(data);
    return found;
}

PyObject *
read_position(Container *x, Table *table, PyObject *index)
{
    if (!is_plain_index(x, table, index)) {
        return NULL;
    }
    Py_ssize_t offset, at;
    PyArrayObject *buffer = buffer_of(x, table, &offset);
    if (buffer == NULL) {
        return index_foreign(x, table, index);
    }
    if ((at = position_of(buffer, table, index)) >= 0) {
        return read_scalar(buffer, offset + at);
    }
    bool keeps_names = PyArray_NDIM(buffer) > 1 || index == Py_Ellipsis;
    PyObject *found = index_data(x, index);
    if (found && keeps_names) {
        Py_SETREF(found, wrap(found, x->axis, table));
    }
    return found;
}

static bool
is_everything(PyObject *index)
{
    PySliceObject *slice = (PySliceObject *)index;
    return index == Py_Ellipsis || (PySlice_Check(index) && slice->start == Py_None &&
                                    slice->stop == Py_None && slice->step == Py_None);
}

Outcome
write_position(Container *x, Table *table, PyObject *index, PyObject *value)
{
    Span span;
    Py_ssize_t offset, at;
    if (!is_plain_index(x, table, index)) {
        return DECLINED;
    }
    PyArrayObject *buffer = buffer_of(x, table, &offset);
    if (x->backend != known.numpy && (PyLong_CheckExact(index) || is_everything(index))) {
        return write_foreign_position(x, table, is_everything(index) ? NULL : index, value);
    }
    if (buffer == NULL || !PyArray_ISWRITEABLE(buffer)) {
        return DECLINED;
    }
    if ((at = position_of(buffer, table, index)) >= 0) {
        return cut(&span, buffer, offset + at, known.no_shape) ? assign(&span, value) : DECLINED;
    }
    bool is_named = (PyArray_NDIM(buffer) > 1 || is_everything(index)) &&
                    is_instance(value, known.container) && ((Container *)value)->axis == x->axis;
    PyObject *source = is_named ? data_of((Container *)value) : Py_NewRef(value);
    PyObject *target = source ? index_data(x, index) : NULL;
    Outcome outcome = DECLINED;
    if (target && PyArray_CheckExact(target)) {
        cut_flat(&span, (PyArrayObject *)target, 0, last_length((PyArrayObject *)target));
        outcome = assign(&span, source);
    }
    else if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); /* Python may find fault with the value first */
    }
    Py_XDECREF(source);
    Py_XDECREF(target);
    return PyErr_Occurred() ? FAILED : outcome;
}
