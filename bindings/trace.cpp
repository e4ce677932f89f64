#include "trace.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <array>
#include <unordered_map>

#include "trace/framer.h"
#include "trace/graph_text.h"
#include "trace/guard_tree.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

using nb::literals::operator""_a;

// A log may hold any bytes.
nb::object decoded(std::string_view text) {
    nb::object result = nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
    if (!result) throw nb::python_error();
    return result;
}

// Makes one Python string for each distinct text: a graph repeats few names, operators and shapes.
class Strings {
  public:
    nb::handle operator()(std::string_view text) {
        nb::object& made = made_[text];
        if (!made) made = decoded(text);
        return made;
    }

  private:
    std::unordered_map<std::string_view, nb::object> made_;
};

template <class Work>
auto without_gil(Work work) {
    const nb::gil_scoped_release unlocked;
    return work();
}

nb::list to_tuples(const std::vector<trace::Record>& records) {
    constexpr std::array<std::string_view, 4> kDamage = {"", "checksum", "cut_off", "too_large"};
    Strings shared;
    nb::list result;
    for (const trace::Record& record : records) {
        result.append(nb::make_tuple(record.line, record.process, shared(record.kind), shared(record.name),
                                     decoded(record.header), decoded(record.payload),
                                     shared(kDamage.at(static_cast<std::size_t>(record.damage)))));
    }
    return result;
}

nb::tuple parse_graph(std::string_view text) {
    const trace::PrintedGraph graph = without_gil([&] { return trace::parse_graph(text); });
    Strings shared;
    nb::list nodes;
    for (const trace::PrintedNode& node : graph.nodes) {
        nb::list inputs;
        for (const std::string_view input : node.inputs) inputs.append(shared(input));
        nodes.append(nb::make_tuple(shared(node.name), shared(node.op), shared(node.target), inputs,
                                    shared(node.arguments), shared(node.annotation), node.comment, node.line,
                                    shared(node.subgraph)));
    }
    nb::list comments;
    for (const auto& [file, line, function, code] : graph.comments) {
        comments.append(nb::make_tuple(shared(file), line, shared(function), shared(code)));
    }
    return nb::make_tuple(nodes, comments);
}

nb::list parse_guard_tree(std::string_view text) {
    const std::vector<trace::PrintedGuard> guards =
        without_gil([&] { return trace::parse_guard_tree(text); });
    Strings shared;
    nb::list result;
    for (const auto& [kind, subject, code, comment] : guards) {
        result.append(nb::make_tuple(shared(kind), shared(subject), decoded(code), shared(comment)));
    }
    return result;
}

}  // namespace

void bind_trace(nb::module_& module) {
    using trace::Framer;
    module.attr("LARGEST_RECORD") = trace::kLargestRecord;
    nb::class_<Framer>(module, "Framer")
        .def(nb::init<std::optional<Framer::Names>, std::size_t>(), "wanted"_a = nb::none(),
             "largest"_a = trace::kLargestRecord)
        .def(
            "feed",
            [](Framer& framer, const nb::bytes& data) {
                const std::string_view bytes(data.c_str(), data.size());
                return to_tuples(without_gil([&] { return framer.feed(bytes); }));
            },
            "data"_a)
        .def("finish", [](Framer& framer) { return to_tuples(framer.finish()); })
        .def_prop_ro("records", &Framer::records)
        .def_prop_ro("foreign_lines", &Framer::foreign_lines)
        .def_prop_ro("first_remnant", &Framer::first_remnant);
    module.def("parse_graph", &parse_graph, "text"_a);
    module.def("parse_guard_tree", &parse_guard_tree, "text"_a);
}

}  // namespace dynascope
