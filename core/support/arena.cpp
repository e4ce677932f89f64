#include "support/arena.h"

namespace dynascope {

void Arena::grow(std::size_t needed) {
    constexpr std::size_t kFirstChunk = 32 << 10;
    constexpr std::size_t kMostDoublings = 5;
    if (used_ == chunks_.size()) chunks_.emplace_back();
    Chunk& chunk = chunks_[used_];
    if (chunk.size < needed) {
        const std::size_t size = std::max(needed, kFirstChunk << std::min(used_, kMostDoublings));
        chunk = {std::make_unique_for_overwrite<std::byte[]>(size), size};
    }
    free_ = {chunk.bytes.get(), chunk.size};
    ++used_;
}

}  // namespace dynascope
