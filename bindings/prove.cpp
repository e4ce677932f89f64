#include "prove.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "live_code.h"
#include "prove/prove.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

using Reason = std::optional<std::pair<std::uint32_t, std::string>>;

Reason prove_text(const OwnedCode& original, const OwnedCode& text, const Facts* facts,
                  const std::map<std::string, const OwnedCode*>& spellings) {
    CompiledSpellings compiled;
    for (const auto& [source, owned] : spellings) compiled.emplace(source, owned->code);
    const Facts none{.shares_globals = true, .runs_setters = true};  // for all that is known
    const nb::gil_scoped_release unlocked;
    std::optional<Difference> found =
        prove(*original.code, *text.code, facts != nullptr ? *facts : none, compiled);
    return found ? Reason({found->offset, std::move(found->text)}) : std::nullopt;
}

}  // namespace

void bind_prove(nb::module_& module) {
    using nb::literals::operator""_a;
    module.def("prove", &prove_text, "original"_a, "text"_a, "facts"_a.none(), "spellings"_a);
}

}  // namespace dynascope
