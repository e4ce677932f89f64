// The module `dynascope._core`. Whatever takes time runs without the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bytecode/builder.h"
#include "bytecode/listing.h"
#include "bytecode/marshal.h"
#include "debug/passes.h"
#include "decompile.h"
#include "frames.h"
#include "hook_call.h"
#include "live_code.h"
#include "profiler.h"
#include "prove.h"
#include "stepping/remap.h"
#include "stepping/source_map.h"
#include "support/error.h"
#include "trace.h"
#include "verify/verify.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

using nb::literals::operator""_a;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

std::span<const std::uint8_t> view(const nb::bytes& bytes) {
    return {static_cast<const std::uint8_t*>(bytes.data()), bytes.size()};
}

template <class Container>
nb::bytes to_bytes(const Container& bytes) {
    return nb::bytes(bytes.data(), bytes.size());
}

// Names from the input may hold lone surrogates, which nanobind's own conversion refuses.
nb::object to_str(const std::string& text) {
    nb::object result = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    if (!result) throw nb::python_error();
    return result;
}

OwnedCode read_file(const nb::bytes& data) {
    OwnedCode owned;
    owned.owners.push_back(data);
    const std::span<const std::uint8_t> bytes = view(data);
    {
        const nb::gil_scoped_release unlocked;
        owned.code = &read_pyc(bytes, *owned.arena);
    }
    return owned;
}

nb::list free_variables(const OwnedCode& owned) {
    nb::list names;
    for (const Variable& variable : owned.code->variables) {
        if (variable.free) names.append(to_str(std::string(variable.name)));
    }
    return names;
}

nb::list failures(const Decompiled& source) {
    nb::list result;
    for (const Failure& failure : source.failures) {
        result.append(nb::make_tuple(to_str(printable(failure.name)), failure.offset, to_str(failure.cause)));
    }
    return result;
}

nb::list listing(const OwnedCode& owned) {
    nb::list result;
    for (const ListedInstruction& instruction : list_instructions(*owned.code)) {
        result.append(nb::make_tuple(instruction.offset, to_str(instruction.text)));
    }
    return result;
}

std::vector<std::pair<std::uint32_t, std::uint32_t>> source_map(const OwnedCode& owned,
                                                                const Decompiled& source) {
    const ArenaVector<Instruction> instructions = decode(*owned.code);
    std::vector<std::pair<std::uint32_t, std::uint32_t>> result;
    for (const std::uint32_t line : lines_of(instructions, source)) {
        result.emplace_back(instructions[result.size()].offset, line);
    }
    return result;
}

nb::list verdicts(const OwnedCode& original, const OwnedCode* rebuilt) {
    std::vector<Verdict> found;
    {
        const nb::gil_scoped_release unlocked;
        found = verify(*original.code, rebuilt == nullptr ? nullptr : rebuilt->code);
    }
    nb::list result;
    for (const auto& [name, line, difference] : found) {
        result.append(difference
                          ? nb::make_tuple(to_str(name), line, to_str(difference->text), difference->offset)
                          : nb::make_tuple(to_str(name), line, nb::none(), nb::none()));
    }
    return result;
}

void bind_code(nb::module_& module) {
    nb::class_<OwnedCode>(module, "Code")
        .def_prop_ro("version", [](const OwnedCode& owned) { return owned.code->version; })
        .def_prop_ro("name", [](const OwnedCode& owned) { return to_str(std::string(owned.code->name)); })
        .def_prop_ro("flags", [](const OwnedCode& owned) { return owned.code->flags; })
        .def_prop_ro("free_variables", &free_variables);
    module.attr("LARGEST_INPUT") = kLargestInput;
    module.def(
        "version_of_magic", [](const nb::bytes& magic) { return version_of_magic(view(magic)); }, "magic"_a);
    module.def("read_pyc", &read_file, "data"_a);
    module.def("read_live_code", &read_live_code, "code"_a, "version"_a, "describe"_a);
    module.def("listing", &listing, "code"_a);
}

void bind_decompiler(nb::module_& module) {
    nb::class_<Decompiled>(module, "Decompiled")
        .def_prop_ro("text", [](const Decompiled& source) { return to_str(source.text); })
        .def_prop_ro("utf8", [](const Decompiled& source) { return to_bytes(source.text); })
        .def_prop_ro("trace", [](const Decompiled& source) { return to_str(source.trace); })
        .def_prop_ro("failures", &failures);
    module.def(
        "decompile",
        [](const OwnedCode& owned, std::string name, std::vector<std::string> defaults,
           TextPairs keyword_defaults, TextPairs renamed_globals) {
            return decompile(*owned.code, {.name = std::move(name),
                                           .defaults = std::move(defaults),
                                           .keyword_defaults = std::move(keyword_defaults),
                                           .renamed_globals = std::move(renamed_globals)});
        },
        "code"_a, "name"_a = "", "defaults"_a = nb::tuple(), "keyword_defaults"_a = nb::tuple(),
        "renamed_globals"_a = nb::tuple(), WithoutGil());
    module.attr("PASSES") = std::vector<std::string>(pass_names().begin(), pass_names().end());
    module.def(
        "trace",
        [](const OwnedCode& owned, std::vector<std::string> print_after) {
            return decompile(*owned.code, {.print_after = std::move(print_after), .checks_passes = true})
                .trace;
        },
        "code"_a, "print_after"_a, WithoutGil());
    module.def("verify", &verdicts, "original"_a, "rebuilt"_a.none());
}

void bind_stepping(nb::module_& module) {
    nb::class_<Remapped>(module, "Remapped")
        .def_prop_ro("instructions", [](const Remapped& code) { return to_bytes(code.bytes.instructions); })
        .def_prop_ro("line_table", [](const Remapped& code) { return to_bytes(code.bytes.line_table); })
        .def_prop_ro("exception_table",
                     [](const Remapped& code) { return to_bytes(code.bytes.exception_table); })
        .def_ro("first_line", &Remapped::first_line)
        .def_ro("new_locals", &Remapped::new_locals)
        .def_ro("has_copies", &Remapped::has_copies)
        .def_ro("item_count", &Remapped::item_count);
    module.def("source_map", &source_map, "code"_a, "source"_a, WithoutGil());
    module.def(
        "remap",
        [](const OwnedCode& owned, const Decompiled& source, std::int32_t first_line,
           const std::vector<std::string>& imports) {
            return remap(*owned.code, source, first_line, imports);
        },
        "code"_a, "source"_a, "first_line"_a, "imports"_a = nb::tuple(), WithoutGil());
}

}  // namespace
}  // namespace dynascope

NB_MODULE(_core, module) {
    nb::set_leak_warnings(false);  // A daemon thread may hold our objects when the interpreter ends.
    const nb::exception<dynascope::FormatError> format_error(module, "FormatError", PyExc_ValueError);
    dynascope::bind_code(module);
    dynascope::bind_decompiler(module);
    dynascope::bind_stepping(module);
    dynascope::bind_prove(module);
    dynascope::bind_frames(module);
    dynascope::bind_trace(module);
    dynascope::bind_hook_call(module);
    dynascope::bind_profiler(module);
}
