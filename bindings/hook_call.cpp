// A wrapper written in Python would show in torch's tracebacks and logs, and be blamed for its guards.
// This is plain C API: Python ends a daemon thread by unwinding it, which nanobind's dispatcher would catch.
#include "hook_call.h"

namespace dynascope {
namespace {

// Tells `end` of the pending exception, which then goes on as it was unless `end` raises another.
void report_error(PyObject* end) {
    PyObject* type = nullptr;
    PyObject* error = nullptr;
    PyObject* traceback = nullptr;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback != nullptr) PyException_SetTraceback(error, traceback);
    if (PyObject* ignored = PyObject_CallFunctionObjArgs(end, Py_None, error, nullptr)) {
        Py_DECREF(ignored);
        PyErr_Restore(type, error, traceback);
        return;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
}

// `plan` is (function, args, kwargs, end). Unless it is None, end(result, error) gives the final result.
PyObject* carry_out(PyObject* plan) {
    PyObject* function = nullptr;
    PyObject* args = nullptr;
    PyObject* kwargs = nullptr;
    PyObject* end = nullptr;
    if (PyArg_ParseTuple(plan, "OO!O!O", &function, &PyTuple_Type, &args, &PyDict_Type, &kwargs, &end) == 0) {
        return nullptr;
    }
    PyObject* result = PyObject_Call(function, args, kwargs);
    if (end == Py_None) return result;
    if (result == nullptr) {
        report_error(end);
        return nullptr;
    }
    PyObject* final_result = PyObject_CallFunctionObjArgs(end, result, Py_None, nullptr);
    Py_DECREF(result);
    return final_result;
}

// call_hooked(begin, /, *args, **kwargs) carries out the plan that begin(*args, **kwargs) returns.
PyObject* call_hooked(PyObject* /*module*/, PyObject* args, PyObject* kwargs) {
    PyObject* begin = PyTuple_GetItem(args, 0);
    PyObject* rest = begin == nullptr ? nullptr : PyTuple_GetSlice(args, 1, PyTuple_Size(args));
    if (rest == nullptr) return nullptr;
    PyObject* plan = PyObject_Call(begin, rest, kwargs);
    Py_DECREF(rest);
    if (plan == nullptr) return nullptr;
    PyObject* result = carry_out(plan);
    Py_DECREF(plan);
    return result;
}

// call_for_files(prefix, callback, code, *rest) calls callback(code, *rest) if the code's file starts so.
// For all other code no bytecode runs, so no signal handler runs where Python would drop its exception.
PyObject* call_for_files(PyObject* /*module*/, PyObject* args) {
    PyObject* code = PyTuple_GetItem(args, 2);
    PyObject* file = code == nullptr ? nullptr : PyObject_GetAttrString(code, "co_filename");
    if (file == nullptr) return nullptr;
    const Py_ssize_t matches = PyUnicode_Tailmatch(file, PyTuple_GetItem(args, 0), 0, PY_SSIZE_T_MAX, -1);
    Py_DECREF(file);
    if (matches <= 0) return matches < 0 ? nullptr : Py_NewRef(Py_None);
    PyObject* rest = PyTuple_GetSlice(args, 2, PyTuple_Size(args));
    if (rest == nullptr) return nullptr;
    PyObject* result = PyObject_Call(PyTuple_GetItem(args, 1), rest, nullptr);
    Py_DECREF(rest);
    return result;
}

}  // namespace

void bind_hook_call(nanobind::module_& module) {
    // The C API takes every kind of function as a PyCFunction, and keeps a pointer to its description.
    static PyMethodDef description{"call_hooked",
                                   reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_hooked)),
                                   METH_VARARGS | METH_KEYWORDS, nullptr};
    module.attr("call_hooked") = nanobind::steal(PyCFunction_New(&description, nullptr));
    static PyMethodDef filter{"call_for_files", call_for_files, METH_VARARGS, nullptr};
    module.attr("call_for_files") = nanobind::steal(PyCFunction_New(&filter, nullptr));
}

}  // namespace dynascope
