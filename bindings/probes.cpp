// Plain C API, as in hook_call.cpp: a probe leaves no frame, and costs a fraction of a microsecond.
// Each one's `self` is a tuple of the profiler, a number or name, and the function that it stands for.
#include "probes.h"

#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>

#include "profiler.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

Profiler& profiler_of(PyObject* self) { return *nb::inst_ptr<Profiler>(PyTuple_GetItem(self, 0)); }
std::size_t number_of(PyObject* self) { return PyLong_AsSize_t(PyTuple_GetItem(self, 1)); }

// As the vectorcall protocol has them, which spares each call a tuple.
struct Arguments {
    PyObject* const* values;
    Py_ssize_t positional;
    PyObject* names;
};

PyObject* pass_on(PyObject* self, const Arguments& args) {
    return PyObject_Vectorcall(PyTuple_GetItem(self, 2), args.values,
                               static_cast<std::size_t>(args.positional), args.names);
}

// Runs `action` with the function's exception, if any, put aside. An exception of its own takes that one's
// place.
template <typename Action>
PyObject* after(PyObject* result, const Action& action) {
    PyObject* type = nullptr;
    PyObject* error = nullptr;
    PyObject* traceback = nullptr;
    if (result == nullptr) PyErr_Fetch(&type, &error, &traceback);
    if (action()) {
        if (result == nullptr) PyErr_Restore(type, error, traceback);
        return result;
    }
    for (PyObject* dropped : {result, type, error, traceback}) Py_XDECREF(dropped);
    return nullptr;
}

// For `_callback_from_stance(callback)`. The second item is (name, resolve): the callback keeps its site
// under that name, and resolve(callback) works it out the first time.
PyObject* call_begins(PyObject* self, const Arguments& args) {
    Profiler& profiler = profiler_of(self);
    PyObject* callback = args.positional == 1 ? *args.values : Py_None;
    PyObject* result = pass_on(self, args);
    if (result == nullptr || !profiler.is_on || profiler.suspensions > 0 || callback == Py_None ||
        callback == Py_False)
        return result;
    return after(result, [&] {
        PyObject* naming = PyTuple_GetItem(self, 1);
        nb::object site = nb::steal(PyObject_GetAttr(callback, PyTuple_GetItem(naming, 0)));
        if (!site.is_valid()) {
            PyErr_Clear();
            site = nb::steal(PyObject_CallFunctionObjArgs(PyTuple_GetItem(naming, 1), callback, nullptr));
        }
        if (!site.is_valid() || site.is_none()) return site.is_valid();
        ProfiledThread& thread = profiler.thread();
        if (thread.timeline.is_idle() ? !profiler.begin(thread) : !thread.timeline.is_measuring())
            return PyErr_Occurred() == nullptr;
        thread.only_callback = thread.timeline.is_idle() ? callback : nullptr;
        const PyFrameObject* caller = PyEval_GetFrame();
        thread.timeline.begin_call(static_cast<profile::Site>(PyLong_AsSize_t(site.ptr())), caller,
                                   profiler.now());
        Profiler::stamp(thread);
        return true;
    });
}

// For `_maybe_set_eval_frame`, which the frame that began a call reaches twice: at once, and at its very end.
PyObject* call_may_end(PyObject* self, const Arguments& args) {
    Profiler& profiler = profiler_of(self);
    ProfiledThread* thread = profiler.measuring();
    // Asking for the frame makes an object of it, so first rule out the wrappers inside the call.
    const bool is_inside =
        thread == nullptr || thread->timeline.is_in_graph() ||
        (args.positional == 1 && *args.values == thread->only_callback && thread->timeline.has_started());
    if (is_inside || !thread->timeline.ends_call(PyEval_GetFrame())) return pass_on(self, args);
    thread->timeline.end_call(profiler.now());
    return after(pass_on(self, args), [&] { return profiler.settle(*thread); });
}

PyObject* backward_pass(PyObject* self, const Arguments& args) {
    Profiler& profiler = profiler_of(self);
    ProfiledThread* thread = profiler.is_on && profiler.suspensions == 0 ? &profiler.thread() : nullptr;
    if (thread == nullptr || (thread->timeline.is_idle() && thread->timeline.stretch.root.function == 0))
        return pass_on(self, args);
    const bool is_outermost = thread->timeline.is_idle();
    if (is_outermost) {
        if (!profiler.begin(*thread)) return nullptr;
        thread->timeline.begin_backward(profiler.now());
        Profiler::stamp(*thread);
    }
    profiler.in_backward = thread;
    return after(pass_on(self, args), [&] {
        if (profiler.in_backward == thread) profiler.in_backward = nullptr;
        if (!is_outermost || !thread->timeline.is_measuring()) return true;
        thread->timeline.end_call(profiler.now());
        return profiler.settle(*thread);
    });
}

template <auto event>
PyObject* guard(PyObject* self, const Arguments& /*args*/) {
    Profiler& profiler = profiler_of(self);
    if (ProfiledThread* thread = profiler.measuring()) {
        if (thread->timeline.is_full()) {  // Saving runs Python code, whose errors a guard would swallow.
            thread->stamps.reset();
            thread->timeline.hand_over(profiler.tally, profiler.now());
        }
        (thread->timeline.*event)(profiler.entries[number_of(self)], profiler.now());
        Profiler::stamp(*thread);
    }
    Py_RETURN_TRUE;
}

// The calling thread's, or that of the thread which waits for it in a backward pass.
ProfiledThread* working_for(Profiler& profiler) {
    if (ProfiledThread* own = profiler.measuring()) return own;
    ProfiledThread* other = profiler.in_backward;
    return other != nullptr && other->timeline.is_measuring() && profiler.thread().timeline.is_idle() &&
                   profiler.thread().timeline.stretch.root.function == 0
               ? other
               : nullptr;
}

PyObject* graph(PyObject* self, const Arguments& args) {
    Profiler& profiler = profiler_of(self);
    ProfiledThread* thread = working_for(profiler);
    if (thread == nullptr) return pass_on(self, args);
    ProfiledGraph& ran = profiler.graphs[number_of(self)];
    profile::Stretch& stretch = thread->timeline.stretch;
    stretch.is_warm_up |= ran.warm_runs > 0;
    ran.warm_runs = std::max(ran.warm_runs - 1, 0);
    if (ran.entry != nullptr) {
        ran.root = stretch.root.function;
    } else if (const profile::Site root = profiler.graphs[ran.forward].root;
               root != 0 && stretch.root.is_backward) {
        stretch.root.function = root;
    }
    const std::size_t mark = thread->timeline.enter_graph(ran.site, ran.entry, profiler.now());
    Profiler::stamp(*thread);
    return after(pass_on(self, args), [&] {
        if (thread->timeline.is_idle()) return true;
        thread->timeline.leave(mark, profiler.now());
        return profiler.settle(*thread);
    });
}

PyObject* kernel(PyObject* self, const Arguments& args) {
    Profiler& profiler = profiler_of(self);
    ProfiledThread* thread = working_for(profiler);
    if (thread == nullptr || !thread->timeline.is_in_graph() || thread->timeline.is_full())
        return pass_on(self, args);
    const std::size_t mark =
        thread->timeline.enter_kernel(static_cast<profile::Site>(number_of(self)), profiler.now());
    Profiler::stamp(*thread);
    return after(pass_on(self, args), [&] {
        thread->timeline.leave(mark, profiler.now());
        Profiler::stamp(*thread);
        return true;
    });
}

template <auto probe>
PyObject* called(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* names) {
    return probe(self, {values, positional, names});
}

template <auto probe>
PyMethodDef describe(const char* name) {
    // The C API takes every kind of function as a PyCFunction.
    return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(called<probe>)),
            METH_FASTCALL | METH_KEYWORDS, nullptr};
}

nb::object make_probe(std::string_view kind, nb::handle_t<Profiler> profiler, const nb::object& subject,
                      const nb::object& function) {
    static std::array kinds{describe<call_begins>("call_begins"),
                            describe<call_may_end>("call_may_end"),
                            describe<backward_pass>("backward_pass"),
                            describe<guard<&profile::Timeline::check>>("check"),
                            describe<guard<&profile::Timeline::take>>("take"),
                            describe<graph>("graph"),
                            describe<kernel>("kernel")};
    const auto found =
        std::ranges::find_if(kinds, [kind](const PyMethodDef& each) { return kind == each.ml_name; });
    if (found == kinds.end()) throw nb::value_error("there is no such kind of probe");
    return nb::steal(PyCFunction_New(&*found, nb::make_tuple(profiler, subject, function).ptr()));
}

}  // namespace

void bind_probes(nb::module_& module) {
    module.def("probe", make_probe, nb::arg("kind"), nb::arg("profiler"), nb::arg("subject").none(),
               nb::arg("function").none());
}

}  // namespace dynascope
