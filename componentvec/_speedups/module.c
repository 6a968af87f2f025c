/* Putting the compiled functions in front of the Python ones.
 *
 * `torch.compile` does not trace a class with a compiled base, and a compiled `tp_setattro` would
 * make `object.__setattr__` raise. So the classes stay as Python made them. Each accelerated method
 * is still its Python function, whose bytecode the compiler reads, but calling it runs C first.
 * Two slots that the compiler does not look at are replaced outright: `tp_getattro` and `tp_call`.
 */
#define IMPORTS_NUMPY
#include "speedups.h"
#include <structmember.h>

Known known;

static int
accelerate(PyTypeObject *type, const Method *methods)
{
    for (const Method *method = methods; method->name; method++) {
        PyObject *function = PyObject_GetAttrString((PyObject *)type, method->name);
        if (function && PyMethod_Check(function)) {
            Py_SETREF(function, Py_NewRef(PyMethod_GET_FUNCTION(function)));
        }
        if (function == NULL || !PyFunction_Check(function)) {
            Py_XDECREF(function);
            PyErr_Format(PyExc_TypeError, "%s.%s is no function", type->tp_name, method->name);
            return -1;
        }
#if PY_VERSION_HEX >= 0x030C0000
        PyFunction_SetVectorcall((PyFunctionObject *)function, method->function);
#else
        /* Python 3.11 would inline `__getitem__`, unless its version needs more than 16 bits. */
        ((PyFunctionObject *)function)->vectorcall = method->function;
        ((PyFunctionObject *)function)->func_version = UINT32_MAX;
#endif
        Py_DECREF(function);
    }
    return 0;
}

static Py_ssize_t
slot_offset(PyTypeObject *type, const char *name)
{
    PyObject *slot = PyDict_GetItemString(type->tp_dict, name);
    bool found = slot && Py_IS_TYPE(slot, &PyMemberDescr_Type);
    return found ? ((PyMemberDescrObject *)slot)->d_member->offset : -1;
}

static int
check_slots(PyTypeObject *type, const char *const *names)
{
    for (size_t i = 0; names[i]; i++) {
        if (slot_offset(type, names[i]) != (Py_ssize_t)(sizeof(PyObject) + i * sizeof(void *))) {
            PyErr_Format(PyExc_ImportError, "the accelerator was built for another layout of %s; "
                         "install componentvec again", type->tp_name);
            return -1;
        }
    }
    return 0;
}

static bool
inherits(PyTypeObject *type, PyTypeObject *base, const char *name)
{
    PyObject *key = PyUnicode_InternFromString(name);
    bool same = key && _PyType_Lookup(type, key) == _PyType_Lookup(base, key);
    Py_XDECREF(key);
    return same;
}

/* Read the attributes of a class in C, unless it has its own way. Python undoes this by itself if
 * the class is given one later. */
static int
adopt_container(PyTypeObject *type)
{
    PyTypeObject *base = type == known.list ? known.list : known.vector;
    if (inherits(type, base, "__getattr__") && inherits(type, base, "__getattribute__")) {
        type->tp_getattro = read_attribute;
        PyType_Modified(type);
    }
    return PyErr_Occurred() ? -1 : 0;
}

/* This is called with `RightHandSide`, and later with its one subclass, which runs Numba. */
static int
adopt_rhs(PyTypeObject *type)
{
    static const char *const slots[] = {"_kept_du", "_kept_kernel", "_kept_u", "axis", "fun",
                                        "inplace", "op", NULL};
    if (type->tp_base == &PyBaseObject_Type) {
        if (check_slots(type, slots) < 0) {
            return -1;
        }
        rhs_type = (PyTypeObject *)Py_NewRef(type);
        known.call_python = known.call_python ? known.call_python : type->tp_call;
    }
    if (type == rhs_type || type->tp_base == rhs_type) {
        type->tp_call = call_rhs;
    }
    return 0;
}

/* A class is left as it is if it derives from none of those that `install` was last given. */
static PyObject *
py_adopt(PyObject *module, PyObject *cls)
{
    PyTypeObject *type = (PyTypeObject *)cls;
    if (known.container == NULL || !PyType_Check(cls)) {
        Py_RETURN_NONE;
    }
    int status = PyType_IsSubtype(type, known.container) ? adopt_container(type) : adopt_rhs(type);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

/* If the package is imported anew, its new classes take over, and the old ones are declined. */
static PyObject *
py_install(PyObject *module, PyObject *args)
{
    static const char *const slots[] = {"_axis", "_backend", "_buffer", "_kept", "_offset",
                                        "_path", "_reader", NULL};
    static const Method access[] = {
        {"__setattr__", write_attribute}, {"__getitem__", getitem}, {"__setitem__", setitem}, {NULL}};
    static const Method making[] = {{"__new__", new_vector}, {NULL}};
    PyTypeObject *type = &PyType_Type;
    Known next = known;
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!O!OO!O!", type, &next.axis, type, &next.container, type,
                          &next.vector, type, &next.list, type, &next.structure, type, &next.field,
                          &next.numpy, &PyFrozenSet_Type, &next.reserved, &PyFunction_Type,
                          &next.component) ||
        check_slots(next.container, slots) < 0) {
        return NULL;
    }
    if ((next.table_slot = slot_offset(next.axis, "_table")) < 0) {
        return PyErr_Format(PyExc_ImportError, "Axis has no slot for the accelerator");
    }
    if (known.run_python == NULL) { /* later on, the slot may already be ours */
        next.run_python = PyVectorcall_Function(next.component);
        next.getattr_python = next.vector->tp_getattro;
    }
    next.data_property = Py_XNewRef(_PyType_Lookup(next.vector, known.names.data));
    Py_INCREF(args); /* for good, since `known` borrows from it */
    known = next;
    if (accelerate(known.vector, access) < 0 || accelerate(known.list, access) < 0 ||
        accelerate(known.vector, making) < 0 || accelerate(known.vector, OPERATORS) < 0 ||
        adopt_container(known.vector) < 0 || adopt_container(known.list) < 0 ||
        adopt_container(known.structure) < 0) {
        return NULL;
    }
    Py_RETURN_NONE;
}

/* The functions that Python calls by name. They decline with None. */

#define FUNCTION(name, count, result)                                                    \
    static PyObject *py_##name(PyObject *module, PyObject *const *args, Py_ssize_t nargs) \
    {                                                                                    \
        PyObject *found = nargs == (count) && known.axis ? (result) : NULL;              \
        return found || PyErr_Occurred() ? found : Py_NewRef(Py_None);                   \
    }

static PyObject *
pack_out(PyObject *out, PyObject *values, PyObject *shapes)
{
    PyArrayObject *array = (PyArrayObject *)out;
    bool done = is_plain_array(out) &&
                pack_into(array, 0, last_length(array), values, shapes) == DONE;
    return done ? Py_NewRef(out) : NULL;
}

FUNCTION(copy, 1, copy_vector(args[0]))
FUNCTION(gather, 2, gather(args[0], args[1]))
FUNCTION(infer, 3, infer(args[0], args[1], args[2]))
FUNCTION(pack, 3, pack(args[0], args[1], args[2]))
FUNCTION(pack_into, 3, pack_out(args[0], args[1], args[2]))
FUNCTION(replace, 3, replace(args[0], args[1], args[2]))
FUNCTION(update, 3, update(args[0], args[1], args[2]))
FUNCTION(snapshot, 2, snapshot(args[0], args[1]))

#define FASTCALL(name) {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, NULL}

static PyMethodDef functions[] = {
    {"install", py_install, METH_VARARGS, NULL},
    {"adopt", py_adopt, METH_O, NULL},
    FASTCALL(copy),
    FASTCALL(gather),
    FASTCALL(infer),
    FASTCALL(pack),
    FASTCALL(pack_into),
    FASTCALL(replace),
    FASTCALL(update),
    FASTCALL(snapshot),
    {NULL},
};

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC
PyInit__native(void)
{
    if (PyArray_ImportNumPyAPI() < 0 || PyType_Ready(&TableType) < 0 ||
        PyType_Ready(&KeptType) < 0) {
        return NULL;
    }
    PyObject *numpy = PyImport_ImportModule("numpy");
    known.ufunc = numpy ? (PyTypeObject *)PyObject_GetAttrString(numpy, "ufunc") : NULL;
    Py_XDECREF(numpy);
    struct {
        PyObject **constant;
        const char *text;
    } texts[] = {
        {&known.empty, ""}, {&known.dot, "."}, {&known.names.data, "data"},
        {&known.names.own_data, "_data"}, {&known.names.dtype, "dtype"},
        {&known.names.enter, "__enter__"}, {&known.names.exit, "__exit__"},
        {&known.names.handles, "handles"}, {&known.names.nbytes, "nbytes"}, {&known.names.out, "out"},
        {&known.names.reader, "reader"}, {&known.names.reshape, "reshape"},
        {&known.names.shape, "shape"},
    };
    for (size_t i = 0; !PyErr_Occurred() && i < Py_ARRAY_LENGTH(texts); i++) {
        *texts[i].constant = PyUnicode_InternFromString(texts[i].text);
    }
    if (PyErr_Occurred() || !(known.no_shape = PyTuple_New(0))) {
        return NULL;
    }
    return PyModule_Create(&definition);
}
