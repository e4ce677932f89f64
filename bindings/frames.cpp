#include "frames.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "dynamo/frame.h"
#include "dynamo/resumption.h"
#include "live_code.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

using nb::literals::operator""_a;

// A name may hold lone surrogates. Its path is then one that no fact can be about.
nb::object path_str(const std::string& text) {
    nb::object result = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    if (!result) throw nb::python_error();
    return result;
}

nb::list paths(const RewrittenFrame& frame) {
    constexpr const char* kKinds[] = {"variable",  "global", "constant", "builtin", "module",
                                      "attribute", "key",    "index",    "type",    "new"};
    nb::list result;
    for (const Path& path : frame.paths()) {
        const bool has_index = path.kind == StepKind::Constant || path.kind == StepKind::Index;
        result.append(nb::make_tuple(path_str(path.text), path.parent, kKinds[static_cast<int>(path.kind)],
                                     has_index ? nb::cast(path.index) : path_str(path.name)));
    }
    return result;
}

nb::list helper_stores(const RewrittenFrame& frame) {
    nb::list result;
    for (const HelperStore& store : frame.helper_stores())
        result.append(nb::make_tuple(store.place, store.value, store.has_plain_value));
    return result;
}

void bind_facts(nb::module_& module) {
    nb::enum_<StoreForm>(module, "StoreForm")
        .value("ATTRIBUTE", StoreForm::Attribute)
        .value("DICT_ITEM", StoreForm::DictItem);
    nb::class_<Facts::Resume>(module, "Resume")
        .def(nb::init<std::vector<std::string>, std::string>(), "parameters"_a, "comment"_a);
    // Each attribute is copied whole, when it is read or set.
    nb::class_<Facts>(module, "Facts")
        .def(nb::init<>())
        .def_rw("spellings", &Facts::spellings)
        .def_rw("imports", &Facts::imports)
        .def_rw("members", &Facts::members)
        .def_rw("stores", &Facts::stores)
        .def_rw("results", &Facts::results)
        .def_rw("shares_globals", &Facts::shares_globals)
        .def_rw("runs_setters", &Facts::runs_setters)
        .def_rw("resumes", &Facts::resumes)
        .def_rw("break_comment", &Facts::break_comment);
}

}  // namespace

void bind_frames(nb::module_& module) {
    using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
    bind_facts(module);
    module.def(
        "find_resumption",
        [](const OwnedCode& owned) {
            const Resumption found = find_resumption(*owned.code);
            return nb::make_tuple(found.line, path_str(found.stores));
        },
        "code"_a);
    nb::class_<Folded>(module, "Folded")
        .def_ro("source", &Folded::source)
        .def_ro("imports", &Folded::imports);
    nb::class_<RewrittenFrame>(module, "RewrittenFrame")
        .def(
            "__init__",
            [](RewrittenFrame* self, const OwnedCode& owned, std::string name, TextPairs renamed_globals,
               std::vector<std::string> users_locals, std::vector<std::string> print_after) {
                std::construct_at(self, *owned.code,
                                  Options{.name = std::move(name),
                                          .renamed_globals = std::move(renamed_globals),
                                          .is_rewritten = true,
                                          .users_locals = std::move(users_locals),
                                          .print_after = std::move(print_after)});
            },
            "code"_a, "name"_a = "", "renamed_globals"_a = nb::tuple(), "users_locals"_a = nb::tuple(),
            "print_after"_a = nb::tuple(), nb::keep_alive<1, 2>(), WithoutGil())
        .def_prop_ro("literal", &RewrittenFrame::literal)
        .def_prop_ro("paths", &paths)
        .def_prop_ro("helper_stores", &helper_stores)
        .def_prop_ro("users_offset", &RewrittenFrame::users_offset)
        .def("fold", &RewrittenFrame::fold, "facts"_a, WithoutGil());
}

}  // namespace dynascope
