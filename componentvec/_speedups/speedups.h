/* The accelerator. Each function gives the result that the Python gives, or declines.
 *
 *   module.c      puts these functions in front of the Python methods
 *   tables.c      an axis as a hash table
 *   spans.c       a part of a buffer, and its NumPy view
 *   reading.c     wrapping, and reading by name and by path
 *   storing.c     which values a buffer takes unchecked, and copying them in
 *   writing.c     assignment by name and by path
 *   updating.c    `update` and `replace`
 *   positions.c   indexing by position
 *   packing.c     trees into buffers
 *   arithmetic.c  operators and ufuncs
 *   foreign.c     the other back ends, through their arrays' own methods
 *   callbacks.c   the solvers' right-hand sides
 *
 * A function that returns an object declines by returning NULL with no error set, and one that
 * returns an `Outcome` by returning DECLINED. Nothing has been written then. A buffer can be
 * reshaped, resized or frozen between any two calls, so each call looks at it afresh.
 */
#ifndef COMPONENTVEC_SPEEDUPS_H
#define COMPONENTVEC_SPEEDUPS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL componentvec_numpy
#ifndef IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#ifdef __GNUC__
#pragma GCC visibility push(hidden)
#endif

typedef enum { FAILED = -1, DECLINED = 0, DONE = 1 } Outcome;

/* The slots of `_containers.container.Container`. `install` checks that they lie this way. */
typedef struct {
    PyObject_HEAD
    PyObject *axis, *backend, *buffer, *kept, *offset, *path, *reader;
} Container;

/* What `install` was given, and a few constants. */
typedef struct {
    PyTypeObject *axis, *container, *vector, *list, *structure, *field, *ufunc;
    PyObject *numpy, *reserved, *component;
    PyObject *data_property;
    PyObject *empty, *dot, *no_shape;
    struct {
        PyObject *data, *own_data, *dtype, *enter, *exit, *handles, *nbytes, *out, *reader, *reshape,
            *shape;
    } names;
    Py_ssize_t table_slot;
    vectorcallfunc run_python;
    getattrofunc getattr_python;
    ternaryfunc call_python;
} Known;

extern Known known;

/* The signature of a stand-in for a Python method. It gets the function as `plain`. */
#define METHOD(name) \
    PyObject *name(PyObject *plain, PyObject *const *args, size_t nargsf, PyObject *keywords)
#define HAS_ARGS(count) (PyVectorcall_NARGS(nargsf) == (count) && keywords == NULL)
#define OR_PYTHON(result) or_python(result, plain, args, nargsf, keywords)

static inline METHOD(run_python) { return known.run_python(plain, args, nargsf, keywords); }

static inline PyObject *
or_python(PyObject *result, PyObject *plain, PyObject *const *args, size_t nargsf,
          PyObject *keywords)
{
    return result || PyErr_Occurred() ? result : run_python(plain, args, nargsf, keywords);
}

/* `PyLong_AsSsize_t`, without the call for a small integer. */
static inline Py_ssize_t
as_length(PyObject *number)
{
    PyLongObject *integer = (PyLongObject *)number;
#if PY_VERSION_HEX >= 0x030C0000
    if (PyLong_CheckExact(number) && PyUnstable_Long_IsCompact(integer)) {
        return PyUnstable_Long_CompactValue(integer);
    }
#else
    if (PyLong_CheckExact(number) && (Py_SIZE(number) == 0 || Py_SIZE(number) == 1)) {
        return Py_SIZE(number) ? (Py_ssize_t)integer->ob_digit[0] : 0;
    }
#endif
    return PyLong_AsSsize_t(number);
}

/* tables.c. A table belongs to its axis, and borrows the axis's nodes. */

typedef struct {
    PyObject *name;
    Py_hash_t hash;
    Py_ssize_t start, size;
    PyObject *node;       /* an axis, or a shape */
    bool is_group;
    bool is_dotted;       /* the dot may reach it */
    unsigned int cleared; /* the version of a class that is known not to hide it */
} Entry;

typedef struct {
    PyObject_HEAD
    Py_ssize_t size, count;
    PyObject *item;       /* the layout of a list's equal items, or NULL */
    PyObject *declared;   /* a class, or NULL */
    PyObject *shapes;     /* the leaves' shapes, filled in by packing.c */
    bool is_numbered, is_in_order;
    bool has_numbers;     /* some name might spell an integer */
    Entry *entries;
    Entry **buckets;
    size_t mask;
} Table;

extern PyTypeObject TableType;
Table *make_table(PyObject *axis);
Entry *search(Table *table, PyObject *name);
PyObject *split_path(PyObject *path);

static inline Table *
table_of(PyObject *axis)
{
    if (axis == NULL || !Py_IS_TYPE(axis, known.axis)) {
        return NULL;
    }
    PyObject *table = *(PyObject **)((char *)axis + known.table_slot);
    return table && Py_IS_TYPE(table, &TableType) ? (Table *)table : make_table(axis);
}

/* `name` is exactly a str. Usually it is the very object that the table holds. */
static inline Entry *
find(Table *table, PyObject *name)
{
    Entry *entry = table->buckets[(size_t)((PyASCIIObject *)name)->hash & table->mask];
    return entry && entry->name == name ? entry : search(table, name);
}

/* spans.c */

typedef struct {
    PyArrayObject *buffer;
    char *data;
    int ndim;
    npy_intp size; /* the number of values in one vector of the batch */
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
} Span;

bool cut(Span *span, PyArrayObject *buffer, Py_ssize_t start, PyObject *shape);
void cut_flat(Span *span, PyArrayObject *buffer, Py_ssize_t start, Py_ssize_t size);
PyObject *view_of(const Span *span);
bool is_view_of(PyObject *object, const Span *span);
bool overlaps(PyArrayObject *array, const Span *span);
PyArrayObject *new_array(PyArray_Descr *dtype, int ndim, const npy_intp *shape, bool zeroed);

/* A NumPy array of NumPy's own numbers. The sign bit marks one that warns when it is written. */
static inline bool
is_plain_array(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyTypeNum_ISNUMBER(PyArray_TYPE(array)) &&
           PyArray_FLAGS(array) >= 0;
}

static inline npy_intp
last_length(PyArrayObject *array)
{
    return PyArray_NDIM(array) ? PyArray_DIM(array, PyArray_NDIM(array) - 1) : -1;
}

/* Return the NumPy buffer of a container and its offset there, if its span still fits. */
static inline PyArrayObject *
buffer_of(Container *x, Table *table, Py_ssize_t *offset)
{
    if (x->backend != known.numpy || !is_plain_array(x->buffer)) {
        return NULL;
    }
    PyArrayObject *buffer = (PyArrayObject *)x->buffer;
    if (x->offset == Py_None) {
        *offset = 0;
        return last_length(buffer) == table->size ? buffer : NULL;
    }
    *offset = as_length(x->offset);
    return *offset >= 0 && *offset <= last_length(buffer) - table->size ? buffer : NULL;
}

/* Return the table of a container that has been filled in. `reader` is the last slot to be. */
static inline Table *
layout_of(Container *x)
{
    return x->reader ? table_of(x->axis) : NULL;
}

static inline bool
is_instance(PyObject *object, PyTypeObject *type)
{
    return Py_IS_TYPE(object, known.vector) || PyType_IsSubtype(Py_TYPE(object), type);
}

/* reading.c */

extern PyTypeObject KeptType;
PyObject *wrap(PyObject *array, PyObject *axis, Table *table);
PyObject *wrap_like(Container *x, PyObject *array, Table *table);
PyObject *data_of(Container *x);
bool means_data(Container *x, PyObject *name);
PyObject *read_scalar(PyArrayObject *buffer, Py_ssize_t position);
PyObject *parent_of(Container *x, PyObject *names);
PyObject *rows_of(Container *x, Table *table, PyObject *name);
Entry *item_at(Container *x, Table *table, PyObject *index);
bool is_column_name(Container *x, Table *table, PyObject *name);
bool unbind(Container *x);
PyObject *read_attribute(PyObject *self, PyObject *name);
METHOD(new_vector);
METHOD(getitem);

/* storing.c */

static inline bool
is_double(PyObject *value)
{
    return PyFloat_CheckExact(value) || Py_IS_TYPE(value, &PyDoubleArrType_Type);
}

static inline bool
holds_doubles(PyArray_Descr *dtype)
{
    return dtype->type_num == NPY_DOUBLE && PyArray_ISNBO(dtype->byteorder);
}

static inline bool
is_sequence(PyObject *value)
{
    return PyList_CheckExact(value) || PyTuple_CheckExact(value);
}

bool is_number(PyObject *value);
bool accepts(const Span *span, PyObject *value, bool alone);
Outcome store(const Span *span, PyObject *value);
Outcome assign(const Span *span, PyObject *value);

/* writing.c */

METHOD(write_attribute);
METHOD(setitem);

/* updating.c */

#define MAX_WRITES 32

typedef struct {
    int count;
    struct {
        Py_ssize_t start, size;
        PyObject *shape, *value; /* the value is owned */
    } writes[MAX_WRITES];
} Changes;

PyObject *copy_vector(PyObject *x);
PyObject *update(PyObject *x, PyObject *tree, PyObject *named);
PyObject *replace(PyObject *x, PyObject *tree, PyObject *named);

/* positions.c */

PyObject *read_position(Container *x, Table *table, PyObject *index);
Outcome write_position(Container *x, Table *table, PyObject *index, PyObject *value);

/* packing.c */

PyObject *gather(PyObject *tree, PyObject *axis);
PyObject *infer(PyObject *tree, PyObject *array_types, PyObject *group);
PyObject *pack(PyObject *values, PyObject *shapes, PyObject *dtype);
Outcome pack_into(PyArrayObject *out, Py_ssize_t start, Py_ssize_t size, PyObject *values,
                  PyObject *shapes);
Outcome pack_tree_into(PyArrayObject *out, Py_ssize_t start, PyObject *tree, PyObject *axis);

/* arithmetic.c */

typedef struct {
    const char *name;
    vectorcallfunc function;
} Method;

extern const Method OPERATORS[];

/* foreign.c */

PyObject *read_foreign(Container *x, Table *table, Entry *entry);
PyObject *index_foreign(Container *x, Table *table, PyObject *index);
Outcome write_foreign(Container *x, Table *table, Entry *entry, PyObject *value);
Outcome write_foreign_position(Container *x, Table *table, PyObject *index, PyObject *value);
Outcome update_foreign(Container *x, Table *table, Changes *changes);
PyObject *operate_foreign(binaryfunc function, PyObject *left, PyObject *right, bool in_place);
METHOD(torch_function);

/* callbacks.c */

/* The slots of `_callbacks.rhs.RightHandSide`. */
typedef struct {
    PyObject_HEAD
    PyObject *kept_du, *kept_kernel, *kept_u, *axis, *fun, *inplace, *op;
} Rhs;

extern PyTypeObject *rhs_type;
PyObject *snapshot(PyObject *array, PyObject *axis);
PyObject *call_rhs(PyObject *self, PyObject *args, PyObject *keywords);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif

#endif
