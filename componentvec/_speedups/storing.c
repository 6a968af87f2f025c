/* The values that a buffer takes with nothing to check, and copying them in. Whatever might be out
 * of range, inexact or of the wrong shape is left to Python. */
#include "speedups.h"
#include <float.h>
#include <math.h>

#define LARGE (1 << 20) /* from this many bytes on, other threads may run during a copy */

typedef enum { NO_KIND = -1, BOOLEAN, INTEGER, FLOATING, COMPLEX } Kind;

/* Room for a value of any dtype. */
typedef union {
    double number;
    long double widest[2];
} Cell;

static inline Kind
kind_of_dtype(int type)
{
    return PyTypeNum_ISBOOL(type)      ? BOOLEAN
           : PyTypeNum_ISINTEGER(type) ? INTEGER
           : PyTypeNum_ISFLOAT(type)   ? FLOATING
                                       : COMPLEX;
}

static inline Kind
kind_of_number(PyObject *value)
{
    if (is_double(value)) {
        return FLOATING;
    }
    if (PyLong_CheckExact(value)) {
        return INTEGER;
    }
    if (PyArray_CheckExact(value) || PyType_HasFeature(Py_TYPE(value), Py_TPFLAGS_HEAPTYPE) ||
        PyArray_IsScalar(value, Timedelta)) {
        return NO_KIND;
    }
    return PyBool_Check(value) || PyArray_IsScalar(value, Bool)                      ? BOOLEAN
           : PyArray_IsScalar(value, Integer)                                        ? INTEGER
           : PyArray_IsScalar(value, Floating)                                       ? FLOATING
           : PyComplex_CheckExact(value) || PyArray_IsScalar(value, ComplexFloating) ? COMPLEX
                                                                                     : NO_KIND;
}

bool
is_number(PyObject *value)
{
    return kind_of_number(value) != NO_KIND;
}

static bool
is_in_range(PyObject *value, Kind kind, PyArray_Descr *dtype)
{
    int type = dtype->type_num;
    if (kind == BOOLEAN) {
        return true;
    }
    if (PyTypeNum_ISINTEGER(type)) {
        long long number = PyLong_AsLongLong(value);
        int bits = 8 * (int)PyDataType_ELSIZE(dtype) - !PyTypeNum_ISUNSIGNED(type);
        long long high = bits >= 63 ? LLONG_MAX : (1LL << bits) - 1;
        return number <= high && number >= (PyTypeNum_ISUNSIGNED(type) ? 0 : -high - 1);
    }
    double limit = type == NPY_HALF                          ? 65504
                   : type == NPY_FLOAT || type == NPY_CFLOAT ? FLT_MAX
                                                             : DBL_MAX;
    Py_complex number = PyComplex_AsCComplex(value);
    if (kind == INTEGER) { /* a larger one might be rounded */
        return fabs(number.real) < (limit == DBL_MAX ? 0x1p53 : limit == FLT_MAX ? 0x1p24 : 0x1p11);
    }
    /* An infinity is in range, unless it stands for a long double. */
    bool extended = PyArray_IsScalar(value, LongDouble) || PyArray_IsScalar(value, CLongDouble);
    return (fabs(number.real) <= limit || !(extended || isfinite(number.real))) &&
           (fabs(number.imag) <= limit || !(extended || isfinite(number.imag)));
}

static inline bool
convert(Cell *cell, PyObject *value, PyArray_Descr *dtype)
{
    if (holds_doubles(dtype) && is_double(value)) {
        cell->number = PyFloat_AS_DOUBLE(value);
        return true;
    }
    Kind kind = kind_of_number(value);
    if (kind == NO_KIND || kind > kind_of_dtype(dtype->type_num)) {
        return false;
    }
    memset(cell, 0, sizeof *cell);
    bool converted = is_in_range(value, kind, dtype) && !PyErr_Occurred() &&
                     PyArray_Pack(dtype, cell, value) == 0;
    PyErr_Clear();
    return converted;
}

/* Tell whether every value of an array of the usual integers is exact in a floating dtype. */
static bool
are_exact(PyArrayObject *integers, int target)
{
    npy_int64 limit = target == NPY_DOUBLE ? 1LL << DBL_MANT_DIG : 1 << FLT_MANT_DIG;
    bool exact = (target == NPY_DOUBLE || target == NPY_FLOAT) && PyArray_ISCARRAY_RO(integers) &&
                 PyArray_TYPE(integers) == NPY_INT64;
    const npy_int64 *values = PyArray_DATA(integers);
    for (npy_intp i = 0, size = PyArray_SIZE(integers); exact && i < size; i++) {
        exact = -limit <= values[i] && values[i] <= limit;
    }
    return exact;
}

/* With `narrowing`, a float may lose precision. NumPy may then warn, in the middle of the copy. */
static bool
can_cast(PyArrayObject *from, PyArrayObject *to, bool narrowing)
{
    int source = PyArray_TYPE(from), target = PyArray_TYPE(to);
    if (source == target) {
        return true;
    }
    Kind kind = kind_of_dtype(source);
    if (kind == INTEGER && PyArray_ITEMSIZE(from) == 8 && !PyTypeNum_ISINTEGER(target)) {
        return are_exact(from, target); /* NumPy would call it safe without looking */
    }
    return PyArray_CanCastSafely(source, target) ||
           (narrowing && kind >= FLOATING && kind <= kind_of_dtype(target));
}

static inline bool
has_shape(PyArrayObject *array, const Span *span, bool broadcast)
{
    int extra = span->ndim - PyArray_NDIM(array);
    if (broadcast ? extra < 0 : extra != 0) {
        return false;
    }
    for (int i = 0; i < PyArray_NDIM(array); i++) {
        npy_intp length = PyArray_DIM(array, i);
        if (length != span->shape[extra + i] && !(broadcast && length == 1)) {
            return false;
        }
    }
    return true;
}

/* Tell whether `store` can take a value. An assignment, which is `alone`, also broadcasts. */
bool
accepts(const Span *span, PyObject *value, bool alone)
{
    Cell cell;
    PyArray_Descr *dtype = PyArray_DESCR(span->buffer);
    if (is_plain_array(value)) {
        PyArrayObject *array = (PyArrayObject *)value;
        return has_shape(array, span, alone) && can_cast(array, span->buffer, alone) &&
               !overlaps(array, span);
    }
    if (!is_sequence(value)) {
        return (alone || span->ndim == 0) && convert(&cell, value, dtype);
    }
    bool fits = PyArray_NDIM(span->buffer) == 1 && span->ndim == 1 &&
                PySequence_Fast_GET_SIZE(value) == span->size;
    for (Py_ssize_t i = 0; fits && i < PySequence_Fast_GET_SIZE(value); i++) {
        fits = convert(&cell, PySequence_Fast_GET_ITEM(value, i), dtype);
    }
    return fits;
}

/* Store one number in `count` places of a buffer that has no batch. */
static inline Outcome
store_number(const Span *span, Py_ssize_t first, Py_ssize_t count, PyObject *value)
{
    Cell cell;
    if (!convert(&cell, value, PyArray_DESCR(span->buffer))) {
        return DECLINED;
    }
    npy_intp step = PyArray_STRIDE(span->buffer, 0), width = PyArray_ITEMSIZE(span->buffer);
    for (Py_ssize_t i = first; i < first + count; i++) {
        if (width == sizeof(double)) { /* a constant size makes this one instruction */
            memcpy(span->data + i * step, &cell, sizeof(double));
        }
        else {
            memcpy(span->data + i * step, &cell, width);
        }
    }
    return DONE;
}

static bool
copy_bytes(const Span *span, PyArrayObject *array)
{
    PyArrayObject *buffer = span->buffer;
    if (PyArray_DESCR(array) != PyArray_DESCR(buffer) || !PyArray_IS_C_CONTIGUOUS(array) ||
        !PyArray_IS_C_CONTIGUOUS(buffer) || PyArray_NDIM(buffer) != 1 ||
        !has_shape(array, span, false)) {
        return false;
    }
    size_t bytes = span->size * PyArray_ITEMSIZE(buffer);
    char *source = PyArray_BYTES(array);
    PyThreadState *thread = bytes >= LARGE ? PyEval_SaveThread() : NULL;
    memcpy(span->data, source, bytes);
    if (thread) {
        PyEval_RestoreThread(thread);
    }
    return true;
}

/* Store a number, or anything else that `accepts` has passed, in a writable span. */
Outcome
store(const Span *span, PyObject *value)
{
    Outcome outcome = DONE;
    bool is_array = PyArray_CheckExact(value);
    if (is_sequence(value)) {
        for (Py_ssize_t i = 0; outcome && i < Py_MIN(span->size, PySequence_Fast_GET_SIZE(value)); i++) {
            outcome = store_number(span, i, 1, PySequence_Fast_GET_ITEM(value, i));
        }
        return outcome;
    }
    if (!is_array && PyArray_NDIM(span->buffer) == 1) {
        return store_number(span, 0, span->size, value);
    }
    if (is_array ? copy_bytes(span, (PyArrayObject *)value) : !accepts(span, value, true)) {
        return is_array ? DONE : DECLINED;
    }
    PyArrayObject *view = (PyArrayObject *)view_of(span);
    if (view == NULL || (is_array ? PyArray_CopyInto(view, (PyArrayObject *)value)
                                  : PyArray_FillWithScalar(view, value)) < 0) {
        outcome = FAILED;
    }
    Py_XDECREF(view);
    return outcome;
}

/* Do what assignment to a writable span does. After ``x.v += 1``, the value is the span itself. */
Outcome
assign(const Span *span, PyObject *value)
{
    bool is_array = PyArray_CheckExact(value);
    if (is_array && is_view_of(value, span)) {
        return DONE;
    }
    return !(is_array || is_sequence(value)) || accepts(span, value, true) ? store(span, value)
                                                                           : DECLINED;
}
