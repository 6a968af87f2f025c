/* The back ends other than NumPy. These call the same methods of an array that the Python would,
 * as its back end's `handles` list them, so autodiff and tracers see no difference.
 *
 * A question that raises, as asking for an address does under `vmap`, means declining.
 */
#include "speedups.h"
#include <math.h>

#define MAX_OPERANDS 3

/* The fields of `_backends.base.Handles`. */
enum { TYPES, KIND_OF, IS_WATCHED, ADDRESS, IS_CONTIGUOUS, FILL, COPY, CONTEXT, LARGEST, READERS,
       FUNCTIONS, HANDLE_COUNT };
#define HANDLE(array, which) PyTuple_GET_ITEM((array)->handles, which)

/* A buffer or a vector's data, with what is known of it. It owns all three. */
typedef struct {
    PyObject *handles, *array, *shape;
} Foreign;

static void
release(Foreign *foreign)
{
    Py_XDECREF(foreign->handles);
    Py_XDECREF(foreign->array);
    Py_XDECREF(foreign->shape);
}

static void
forget_error(void)
{
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
    }
}

/* These take over the result of a question, which may be NULL. */

static bool
is_answer(PyObject *answer, PyObject *expected)
{
    Py_XDECREF(answer);
    forget_error();
    return answer == expected;
}

static Py_ssize_t
as_count(PyObject *answer)
{
    Py_ssize_t count = answer && PyLong_CheckExact(answer) ? as_length(answer) : -1;
    Py_XDECREF(answer);
    forget_error();
    return count;
}

static bool
has_type(Foreign *foreign, PyObject *value)
{
    return PySet_Contains(HANDLE(foreign, TYPES), (PyObject *)Py_TYPE(value)) == 1;
}

static bool
is_unwatched(Foreign *foreign, PyObject *array)
{
    PyObject *is_watched = HANDLE(foreign, IS_WATCHED);
    return is_watched == Py_None || is_answer(PyObject_CallOneArg(is_watched, array), Py_False);
}

/* Return an array's shape, unless a tracer has put something else there. */
static PyObject *
shape_of(PyObject *array)
{
    PyObject *shape = PyObject_GetAttr(array, known.names.shape);
    bool is_plain = shape && PyTuple_Check(shape);
    for (Py_ssize_t i = 0; is_plain && i < PyTuple_GET_SIZE(shape); i++) {
        is_plain = PyLong_CheckExact(PyTuple_GET_ITEM(shape, i));
    }
    if (!is_plain) {
        Py_CLEAR(shape);
        forget_error();
    }
    return shape;
}

static Py_ssize_t
last_of(PyObject *shape)
{
    Py_ssize_t ndim = shape ? PyTuple_GET_SIZE(shape) : 0;
    return ndim ? as_length(PyTuple_GET_ITEM(shape, ndim - 1)) : -1;
}

/* Look at an array of the back end of `x`. Whatever the answer, the caller must `release` it. */
static bool
look_at(Foreign *foreign, Container *x, PyObject *array)
{
    *foreign = (Foreign){PyObject_GetAttr(x->backend, known.names.handles), Py_NewRef(array), NULL};
    forget_error();
    return foreign->handles && PyTuple_Check(foreign->handles) &&
           PyTuple_GET_SIZE(foreign->handles) == HANDLE_COUNT && has_type(foreign, array) &&
           (foreign->shape = shape_of(array));
}

/* The same for the buffer, if autodiff does not follow it and the span of `x` still fits. */
static bool
look_at_buffer(Foreign *buffer, Container *x, Table *table, Py_ssize_t *offset)
{
    if (!look_at(buffer, x, x->buffer) || !is_unwatched(buffer, x->buffer)) {
        return false;
    }
    *offset = x->offset == Py_None ? 0 : as_length(x->offset);
    Py_ssize_t spare = last_of(buffer->shape) - table->size;
    return x->offset == Py_None ? spare == 0 : 0 <= *offset && *offset <= spare;
}

/* Tell whether a value is an array of the same kind, with this shape or with no dimensions. */
static bool
is_alike(Foreign *foreign, PyObject *value, PyObject *shape)
{
    if (!has_type(foreign, value)) {
        return false;
    }
    PyObject *own = shape_of(value);
    bool fits = own && (PyTuple_GET_SIZE(own) == 0 || PyObject_RichCompareBool(own, shape, Py_EQ) == 1);
    PyObject *first = fits ? PyObject_CallOneArg(HANDLE(foreign, KIND_OF), foreign->array) : NULL;
    PyObject *second = first ? PyObject_CallOneArg(HANDLE(foreign, KIND_OF), value) : NULL;
    bool alike = second && PyObject_RichCompareBool(first, second, Py_EQ) == 1;
    Py_XDECREF(own);
    Py_XDECREF(first);
    Py_XDECREF(second);
    forget_error();
    return alike;
}

/* Borrow the entry of `largest` for an array's dtype. NULL means that no buffer may have that. */
static PyObject *
largest_in(Foreign *foreign, PyObject *array)
{
    PyObject *dtype = PyObject_GetAttr(array, known.names.dtype);
    PyObject *largest = dtype ? PyDict_GetItemWithError(HANDLE(foreign, LARGEST), dtype) : NULL;
    Py_XDECREF(dtype);
    forget_error();
    return largest;
}

/* Call a function in the array's context, such as its device. */
static PyObject *
compute(Foreign *foreign, binaryfunc function, PyObject *first, PyObject *second)
{
    if (HANDLE(foreign, CONTEXT) == Py_None) {
        return function(first, second);
    }
    PyObject *context = PyObject_CallOneArg(HANDLE(foreign, CONTEXT), foreign->array);
    PyObject *entered = context ? PyObject_CallMethodNoArgs(context, known.names.enter) : NULL;
    PyObject *result = entered ? function(first, second) : NULL;
    if (entered) {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyObject *left = PyObject_CallMethodObjArgs(context, known.names.exit, Py_None, Py_None,
                                                    Py_None, NULL);
        if (left == NULL) {
            Py_CLEAR(result);
        }
        if (type) {
            PyErr_Restore(type, error, traceback);
        }
        Py_XDECREF(left);
    }
    Py_XDECREF(entered);
    Py_XDECREF(context);
    return result;
}

/* Reading and writing */

/* Return the shape of a leaf behind the buffer's batch dimensions. */
static PyObject *
shape_in(Foreign *buffer, PyObject *leaf)
{
    Py_ssize_t batch = PyTuple_GET_SIZE(buffer->shape) - 1;
    PyObject *shape = batch ? PyTuple_New(batch + PyTuple_GET_SIZE(leaf)) : Py_NewRef(leaf);
    for (Py_ssize_t i = 0; batch && shape && i < PyTuple_GET_SIZE(shape); i++) {
        PyObject *length = i < batch ? PyTuple_GET_ITEM(buffer->shape, i)
                                     : PyTuple_GET_ITEM(leaf, i - batch);
        PyTuple_SET_ITEM(shape, i, Py_NewRef(length));
    }
    return shape;
}

/* This is `_axis.regions.cut`. */
static PyObject *
cut_leaf(Foreign *buffer, Py_ssize_t offset, Entry *entry, PyObject *shape)
{
    Py_ssize_t ndim = PyTuple_GET_SIZE(entry->node);
    PyObject *index = PyLong_FromSsize_t(offset + entry->start);
    if (index && ndim) {
        PyObject *stop = PyLong_FromSsize_t(offset + entry->start + entry->size);
        Py_SETREF(index, stop ? PySlice_New(index, stop, NULL) : NULL);
        Py_XDECREF(stop);
    }
    if (index && PyTuple_GET_SIZE(buffer->shape) > 1) {
        Py_SETREF(index, PyTuple_Pack(2, Py_Ellipsis, index));
    }
    PyObject *view = index ? PyObject_GetItem(buffer->array, index) : NULL;
    if (view && ndim > 1) {
        Py_SETREF(view, PyObject_CallMethodOneArg(view, known.names.reshape, shape));
    }
    Py_XDECREF(index);
    return view;
}

PyObject *
read_foreign(Container *x, Table *table, Entry *entry)
{
    Foreign buffer;
    Py_ssize_t offset;
    bool slices = look_at_buffer(&buffer, x, table, &offset) &&
                  (x->reader == x->backend ||
                   PySet_Contains(HANDLE(&buffer, READERS), (PyObject *)Py_TYPE(x->reader)) == 1);
    PyObject *shape = slices ? shape_in(&buffer, entry->node) : NULL;
    PyObject *view = shape ? cut_leaf(&buffer, offset, entry, shape) : NULL;
    Py_XDECREF(shape);
    release(&buffer);
    return view;
}

/* Not every library refuses an integer that is out of range, so Python does. */
PyObject *
index_foreign(Container *x, Table *table, PyObject *index)
{
    if (x->offset != Py_None || !PyLong_CheckExact(index)) {
        return NULL;
    }
    Foreign buffer;
    PyObject *found = NULL;
    if (look_at(&buffer, x, x->buffer) && last_of(buffer.shape) == table->size) {
        Py_ssize_t at = PyNumber_AsSsize_t(index, NULL);
        Py_ssize_t length = as_length(PyTuple_GET_ITEM(buffer.shape, 0));
        found = -length <= at && at < length ? PyObject_GetItem(buffer.array, index) : NULL;
    }
    if (found && PyTuple_GET_SIZE(buffer.shape) > 1) {
        Py_SETREF(found, wrap_like(x, found, table));
    }
    release(&buffer);
    return found;
}

static inline bool
is_real(PyObject *value)
{
    return PyFloat_CheckExact(value) || PyLong_CheckExact(value);
}

static bool
takes_number(Foreign *buffer, PyObject *value)
{
    /* A larger integer might be rounded: bfloat16 has eight digits. */
    double size = fabs(PyLong_CheckExact(value) ? (double)PyNumber_AsSsize_t(value, NULL)
                                                : PyFloat_AS_DOUBLE(value));
    PyObject *largest = largest_in(buffer, buffer->array);
    return largest && size <= PyFloat_AsDouble(largest) && (PyFloat_Check(value) || size <= 0x1p8);
}

/* Find the first address of a contiguous array, and the one past its last. */
static bool
find_extent(Foreign *foreign, PyObject *array, Py_ssize_t extent[2])
{
    Py_ssize_t bytes;
    bool found = is_answer(PyObject_CallOneArg(HANDLE(foreign, IS_CONTIGUOUS), array), Py_True) &&
                 (extent[0] = as_count(PyObject_CallOneArg(HANDLE(foreign, ADDRESS), array))) >= 0 &&
                 (bytes = as_count(PyObject_GetAttr(array, known.names.nbytes))) >= 0;
    extent[1] = found ? extent[0] + bytes : 0;
    return found;
}

static PyObject *
call_with(PyObject *function, PyObject *args)
{
    return PyObject_Call(function, args, NULL);
}

static bool
takes(Foreign *buffer, PyObject *value, PyObject *shape)
{
    return is_real(value) ? takes_number(buffer, value)
                          : is_alike(buffer, value, shape) && is_unwatched(buffer, value);
}

static Outcome
put(Foreign *buffer, PyObject *view, PyObject *value)
{
    PyObject *args = PyTuple_Pack(2, view, value), *method = HANDLE(buffer, is_real(value) ? FILL : COPY);
    PyObject *done = args ? compute(buffer, call_with, method, args) : NULL;
    Py_XDECREF(args);
    Py_XDECREF(done);
    return done ? DONE : FAILED;
}

/* Write a value that the buffer takes into a view of it, unless it overlaps `around`. */
static Outcome
put_apart(Foreign *buffer, PyObject *view, PyObject *around, PyObject *value)
{
    Py_ssize_t a[2], b[2];
    if (is_real(value)) {
        return put(buffer, view, value);
    }
    if (!find_extent(buffer, value, a) || !find_extent(buffer, around, b)) {
        return PyErr_Occurred() ? FAILED : DECLINED;
    }
    if (a[0] >= b[1] || b[0] >= a[1]) {
        return put(buffer, view, value);
    }
    /* It may be the view itself, as after `x.v += 1`. A complex one could be its conjugate, and
     * an array with no memory, as under `functionalize`, gives its offset for an address. */
    PyObject *largest = largest_in(buffer, view);
    if (around != view || a[0] != b[0] || a[1] != b[1] || !largest || PyFloat_AsDouble(largest) < 0) {
        return DECLINED;
    }
    return (double)a[0] > 0x1p40 ? DONE : HANDLE(buffer, CONTEXT) == Py_None ? put(buffer, view, value)
                                                                             : DECLINED;
}

Outcome
write_foreign(Container *x, Table *table, Entry *entry, PyObject *value)
{
    Foreign buffer;
    Py_ssize_t offset;
    PyObject *shape = look_at_buffer(&buffer, x, table, &offset) ? shape_in(&buffer, entry->node) : 0;
    PyObject *view = shape && takes(&buffer, value, shape) ? cut_leaf(&buffer, offset, entry, shape) : 0;
    Outcome outcome = PyErr_Occurred() ? FAILED : DECLINED;
    if (view) {
        outcome = put_apart(&buffer, view, PyTuple_GET_SIZE(buffer.shape) > 1 ? buffer.array : view, value);
    }
    Py_XDECREF(view);
    Py_XDECREF(shape);
    release(&buffer);
    return outcome;
}

/* The index is an integer, or NULL for everything. */
Outcome
write_foreign_position(Container *x, Table *table, PyObject *index, PyObject *value)
{
    Foreign buffer;
    Py_ssize_t offset;
    PyObject *view = NULL, *shape = NULL;
    if (look_at_buffer(&buffer, x, table, &offset) && x->offset == Py_None) {
        Py_ssize_t at = index ? PyNumber_AsSsize_t(index, NULL) : 0;
        Py_ssize_t length = as_length(PyTuple_GET_ITEM(buffer.shape, 0));
        if (-length <= at && at < length) {
            view = index ? PyObject_GetItem(buffer.array, index) : Py_NewRef(buffer.array);
            shape = view ? PyTuple_GetSlice(buffer.shape, index != NULL, PY_SSIZE_T_MAX) : NULL;
        }
    }
    Container *other = (Container *)value;
    if (shape && PyTuple_GET_SIZE(shape) && is_instance(value, known.vector) &&
        other->axis == x->axis && other->offset == Py_None) {
        value = other->buffer;
    }
    Py_INCREF(value);
    Outcome outcome = shape && takes(&buffer, value, shape) ? put_apart(&buffer, view, view, value)
                                                            : DECLINED;
    Py_DECREF(value);
    Py_XDECREF(shape);
    Py_XDECREF(view);
    release(&buffer);
    return PyErr_Occurred() ? FAILED : outcome;
}

/* Nothing is stored until every value has passed. */
Outcome
update_foreign(Container *x, Table *table, Changes *changes)
{
    Foreign buffer;
    Py_ssize_t offset, whole[2], own[2];
    bool fits = look_at_buffer(&buffer, x, table, &offset) && PyTuple_GET_SIZE(buffer.shape) == 1 &&
                find_extent(&buffer, buffer.array, whole);
    for (int i = 0; fits && i < changes->count; i++) {
        PyObject *value = changes->writes[i].value;
        fits = takes(&buffer, value, changes->writes[i].shape) &&
               (is_real(value) ||
                (find_extent(&buffer, value, own) && (own[0] >= whole[1] || whole[0] >= own[1])));
    }
    Outcome outcome = fits ? DONE : PyErr_Occurred() ? FAILED : DECLINED;
    for (int i = 0; outcome == DONE && i < changes->count; i++) {
        Entry entry = {.node = changes->writes[i].shape, .start = changes->writes[i].start,
                       .size = changes->writes[i].size};
        PyObject *view = cut_leaf(&buffer, offset, &entry, entry.node);
        outcome = view ? put(&buffer, view, changes->writes[i].value) : FAILED;
        Py_XDECREF(view);
    }
    release(&buffer);
    return outcome;
}

/* Computing */

typedef struct {
    Container *x; /* the first vector */
    Table *table;
    Foreign data;
    int count;
    PyObject *values[MAX_OPERANDS];
} Operands;

static PyObject *
own_data(Container *x)
{
    return x->offset == Py_None ? Py_NewRef(x->buffer)
                                : PyObject_GetAttr((PyObject *)x, known.names.own_data);
}

/* This is `_containers.dispatch.if_alike`. Whatever the answer, the caller must `finish`. */
static bool
unwrap(Operands *operands, PyObject *const *given, Py_ssize_t count)
{
    *operands = (Operands){0};
    for (Py_ssize_t i = count - 1; i >= 0; i--) {
        operands->x = is_instance(given[i], known.vector) ? (Container *)given[i] : operands->x;
    }
    Container *x = operands->x;
    if (x == NULL || x->backend == known.numpy || !(operands->table = layout_of(x))) {
        return false;
    }
    Foreign *data = &operands->data;
    bool alike = look_at(data, x, x->buffer);
    if (alike && x->offset != Py_None) {
        Py_SETREF(data->array, own_data(x));
        Py_SETREF(data->shape, data->array ? shape_of(data->array) : NULL);
    }
    alike = alike && last_of(data->shape) == operands->table->size;
    while (alike && operands->count < count) {
        PyObject *value = given[operands->count];
        Container *other = (Container *)value;
        bool is_named = is_instance(value, known.vector) && layout_of(other) == operands->table;
        value = other == x ? Py_NewRef(data->array) : is_named ? own_data(other) : Py_NewRef(value);
        operands->values[operands->count++] = value;
        alike = value && (other == x || is_real(value) || is_alike(data, value, data->shape));
    }
    return alike;
}

/* Name a result, and let go of it and of the operands. */
static PyObject *
finish(Operands *operands, PyObject *result)
{
    PyObject *vector = result ? wrap_like(operands->x, result, operands->table) : NULL;
    Py_XDECREF(result);
    while (operands->count) {
        Py_XDECREF(operands->values[--operands->count]);
    }
    release(&operands->data);
    return vector;
}

PyObject *
operate_foreign(binaryfunc function, PyObject *left, PyObject *right, bool in_place)
{
    Operands operands;
    PyObject *result = NULL;
    bool alike = unwrap(&operands, (PyObject *[]){left, right}, 2);
    if (alike && in_place) { /* where a value might not fit, Python has its own words for that */
        PyObject *largest = largest_in(&operands.data, operands.data.array);
        alike = is_real(right) ? takes_number(&operands.data, right)
                               : largest && PyFloat_AsDouble(largest) > 0;
    }
    if (alike) {
        result = compute(&operands.data, function, operands.values[0], operands.values[1]);
    }
    if (!in_place) {
        return finish(&operands, result);
    }
    finish(&operands, NULL);
    Py_XDECREF(result);
    return result ? Py_NewRef(left) : NULL;
}

/* The arguments are the class, the function, the types, its arguments and perhaps its keywords. */
METHOD(torch_function)
{
    bool is_plain = (HAS_ARGS(4) || (HAS_ARGS(5) && PyObject_Not(args[4]) == 1)) &&
                    PyTuple_CheckExact(args[3]) && PyTuple_GET_SIZE(args[3]) <= MAX_OPERANDS;
    if (!is_plain) {
        return OR_PYTHON(NULL);
    }
    Operands operands;
    Foreign *data = &operands.data;
    PyObject *result = NULL;
    if (unwrap(&operands, &PyTuple_GET_ITEM(args[3], 0), PyTuple_GET_SIZE(args[3])) &&
        PySet_Contains(HANDLE(data, FUNCTIONS), args[1]) == 1) {
        result = PyObject_Vectorcall(args[1], operands.values, operands.count, NULL);
    }
    PyObject *shape = result && has_type(data, result) && largest_in(data, result) ? shape_of(result) : 0;
    if (last_of(shape) != (operands.table ? operands.table->size : 0)) {
        Py_CLEAR(result);
    }
    Py_XDECREF(shape);
    return OR_PYTHON(finish(&operands, result));
}
