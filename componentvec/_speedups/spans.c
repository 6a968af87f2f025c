/* A part of a buffer: where it lies, and its NumPy view. The caller has checked that it fits. */
#include "speedups.h"

void
cut_flat(Span *span, PyArrayObject *buffer, Py_ssize_t start, Py_ssize_t size)
{
    int last = PyArray_NDIM(buffer) - 1;
    for (int i = 0; i <= last; i++) {
        span->shape[i] = PyArray_DIM(buffer, i);
        span->strides[i] = PyArray_STRIDE(buffer, i);
    }
    span->buffer = buffer;
    span->data = PyArray_BYTES(buffer) + (size ? start * span->strides[last] : 0);
    span->ndim = last + 1;
    span->size = span->shape[last] = size;
}

/* Cut a leaf, behind the batch dimensions. False means a shape that NumPy might not take. */
bool
cut(Span *span, PyArrayObject *buffer, Py_ssize_t start, PyObject *shape)
{
    int batch = PyArray_NDIM(buffer) - 1;
    if (batch + PyTuple_GET_SIZE(shape) > NPY_MAXDIMS) {
        return false;
    }
    cut_flat(span, buffer, start, 1);
    span->ndim = batch + (int)PyTuple_GET_SIZE(shape);
    npy_intp step = PyArray_STRIDE(buffer, batch), room = PyArray_DIM(buffer, batch) - start;
    npy_intp extent = 1; /* the size, if empty dimensions counted as 1 */
    for (int i = span->ndim - 1; i >= batch; i--) {
        npy_intp length = as_length(PyTuple_GET_ITEM(shape, i - batch));
        if (length < 0 || (double)extent * (double)length > (double)(NPY_MAX_INTP / 64)) {
            PyErr_Clear();
            return false;
        }
        span->shape[i] = length;
        span->strides[i] = (npy_intp)((npy_uintp)step * (npy_uintp)extent);
        span->size *= length;
        extent *= length ? length : 1;
    }
    if (span->size == 0) {
        span->data = PyArray_BYTES(buffer);
    }
    return span->size <= room;
}

PyObject *
view_of(const Span *span)
{
    PyArrayObject *buffer = span->buffer;
    PyObject *view = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(buffer)), span->ndim, span->shape,
        span->strides, span->data, PyArray_FLAGS(buffer) & NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(buffer)) < 0) {
        Py_CLEAR(view);
    }
    return view;
}

/* Tell whether an earlier view is still what `view_of` would make. Its user may have changed it. */
bool
is_view_of(PyObject *object, const Span *span)
{
    PyArrayObject *view = (PyArrayObject *)object, *buffer = span->buffer;
    int flags = NPY_ARRAY_WRITEABLE | NPY_ARRAY_ALIGNED;
    if (PyArray_BYTES(view) != span->data || PyArray_NDIM(view) != span->ndim ||
        PyArray_DESCR(view) != PyArray_DESCR(buffer) ||
        (PyArray_FLAGS(view) & flags) != (PyArray_FLAGS(buffer) & flags) ||
        ((PyArrayObject_fields *)view)->weakreflist != NULL) {
        return false;
    }
    for (int i = 0; i < span->ndim; i++) {
        if (PyArray_DIM(view, i) != span->shape[i] || PyArray_STRIDE(view, i) != span->strides[i]) {
            return false;
        }
    }
    return true;
}

typedef struct {
    npy_uintp low, high;
} Extent;

static Extent
extent_of(char *data, int ndim, const npy_intp *shape, const npy_intp *strides, npy_intp itemsize)
{
    Extent extent = {(npy_uintp)data, (npy_uintp)data + itemsize};
    for (int i = 0; i < ndim; i++) {
        if (shape[i] == 0) {
            return (Extent){0, 0};
        }
        *(strides[i] < 0 ? &extent.low : &extent.high) += (shape[i] - 1) * strides[i];
    }
    return extent;
}

/* Tell whether an array might share memory with a span, from their addresses alone. */
bool
overlaps(PyArrayObject *array, const Span *span)
{
    Extent a = extent_of(PyArray_BYTES(array), PyArray_NDIM(array), PyArray_DIMS(array),
                         PyArray_STRIDES(array), PyArray_ITEMSIZE(array));
    Extent b = extent_of(span->data, span->ndim, span->shape, span->strides,
                         PyArray_ITEMSIZE(span->buffer));
    return a.low < b.high && b.low < a.high;
}

PyArrayObject *
new_array(PyArray_Descr *dtype, int ndim, const npy_intp *shape, bool zeroed)
{
    Py_INCREF(dtype);
    return (PyArrayObject *)(zeroed ? PyArray_Zeros(ndim, shape, dtype, 0)
                                    : PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, NULL,
                                                           NULL, 0, NULL));
}
