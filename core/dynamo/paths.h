// The paths by which a frame reaches its values. Capture follows them through the live objects to find facts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace dynascope {

using PathId = std::int32_t;
constexpr PathId kNoPath = -1;

// The first five start a path. facts.h says how each is written.
enum class StepKind : std::uint8_t {
    Variable,
    Global,
    Constant,
    Builtin,
    Module,
    Attribute,
    Key,
    Index,
    Type,
    New
};

struct Path {
    PathId parent = kNoPath;  // always an earlier one
    StepKind kind = StepKind::Variable;
    std::string name;
    std::int64_t index = 0;
    std::string text;
    bool is_made = false;  // it is, or lies in, an object that the frame makes
};

// A call of a helper that sets or deletes the attribute `place`.
struct HelperStore {
    PathId place = kNoPath;
    PathId value = kNoPath;
    bool has_plain_value = false;  // a literal, a display or a graph's result, or there is none
};

class Paths {
  public:
    // kNoPath for a step from kNoPath, for one that has no text, and for a path far longer than real ones.
    PathId add(PathId parent, StepKind kind, std::string_view name = {}, std::int64_t index = 0);

    [[nodiscard]] const Path& operator[](PathId id) const { return paths_[static_cast<std::size_t>(id)]; }
    [[nodiscard]] const std::vector<Path>& all() const { return paths_; }
    [[nodiscard]] bool leads_to(PathId start, PathId end) const;

  private:
    std::vector<Path> paths_;
    std::unordered_map<std::string, PathId> ids_;
};

}  // namespace dynascope
