#include "dynamo/paths.h"

namespace dynascope {
namespace {

std::string path_text(const std::string& parent, StepKind kind, const std::string& name, std::int64_t index) {
    switch (kind) {
        case StepKind::Variable:
        case StepKind::Global: return name;
        case StepKind::Constant: return "__co_consts[" + std::to_string(index) + ']';
        case StepKind::Builtin: return "__builtins__['" + name + "']";
        case StepKind::Module: return "__import__('" + name + "')";
        case StepKind::Attribute: return parent + '.' + name;
        case StepKind::Key: return parent + "['" + name + "']";
        case StepKind::Index: return parent + '[' + std::to_string(index) + ']';
        case StepKind::Type: return "type(" + parent + ')';
        case StepKind::New: return "new(" + parent + ')';
    }
    return {};
}

}  // namespace

PathId Paths::add(PathId parent, StepKind kind, std::string_view name, std::int64_t index) {
    constexpr std::size_t kLongest = 2000;
    const bool is_start = kind < StepKind::Attribute;
    if ((!is_start && parent == kNoPath) || name.find_first_of("'\"\\") != std::string_view::npos)
        return kNoPath;
    Path path{.parent = parent, .kind = kind, .name = std::string(name), .index = index};
    path.text = path_text(is_start ? std::string() : (*this)[parent].text, kind, path.name, index);
    if (path.text.size() > kLongest) return kNoPath;
    path.is_made = kind == StepKind::New || (!is_start && kind != StepKind::Type && (*this)[parent].is_made);
    const auto [entry, is_new] = ids_.emplace(path.text, static_cast<PathId>(paths_.size()));
    if (is_new) paths_.push_back(std::move(path));
    return entry->second;
}

bool Paths::leads_to(PathId start, PathId end) const {
    while (end > start) end = (*this)[end].parent;
    return start != kNoPath && end == start;
}

}  // namespace dynascope
