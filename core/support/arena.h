// Bump allocation for values that all die together.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

namespace dynascope {

// Destructors never run, so only trivially destructible types may live here.
class Arena {
  public:
    static constexpr std::size_t kAlignment = 8;

    // What is allocated during its life dies with it, and the memory is used again.
    class Scope {
      public:
        explicit Scope(Arena& arena) : arena_(arena), used_(arena.used_), free_(arena.free_) {
            if (kExposesScopes) arena.free_ = {};
        }
        ~Scope() {
            arena_.used_ = used_;
            arena_.free_ = free_;
            if (kExposesScopes) arena_.chunks_.resize(used_);
        }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

      private:
        Arena& arena_;
        std::size_t used_;
        std::span<std::byte> free_;
    };

    void* allocate(std::size_t bytes) {
        const std::size_t size = (bytes + kAlignment - 1) & ~(kAlignment - 1);
        if (size > free_.size()) [[unlikely]] {
            grow(size);
        }
        void* first = free_.data();
        free_ = free_.subspan(size);
        return first;
    }

    template <class T>
    T* make(const T& value = T{}) {
        return std::construct_at(reserve<T>(1), value);
    }

    template <class T>
    std::span<T> array(std::size_t count, const T& initial = T{}) {
        T* first = reserve<T>(count);
        std::uninitialized_fill_n(first, count, initial);
        return {first, count};
    }

    template <class T>
    std::span<T> copy(std::span<const T> values) {
        T* first = reserve<T>(values.size());
        // Most have an item or two, for which a call of memcpy costs more than the copy.
        for (T* next = first; const T& value : values) std::construct_at(next++, value);
        return {first, values.size()};
    }

    template <class T, class Allocator>
    std::span<T> copy(const std::vector<T, Allocator>& values) {
        return copy(std::span<const T>(values));
    }

    template <class T>
    std::span<T> copy(std::initializer_list<T> values) {
        return copy(std::span<const T>(values.begin(), values.size()));
    }

    std::string_view text(std::string_view value) {
        const std::span<char> kept = copy(std::span<const char>(value));
        return {kept.data(), kept.size()};
    }

  private:
    // In a debug build each scope has chunks of its own and frees them, so that a sanitizer sees a later use.
#ifdef NDEBUG
    static constexpr bool kExposesScopes = false;
#else
    static constexpr bool kExposesScopes = true;
#endif

    struct Chunk {
        std::unique_ptr<std::byte[]> bytes;
        std::size_t size = 0;
    };

    template <class T>
    T* reserve(std::size_t count) {
        static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= kAlignment);
        return static_cast<T*>(allocate(count * sizeof(T)));
    }

    void grow(std::size_t needed);

    std::vector<Chunk> chunks_;
    std::size_t used_ = 0;  // of the chunks
    std::span<std::byte> free_;
};

// Lets a standard container grow in an arena. Without one, it uses the heap.
template <class T>
struct ArenaAllocator {
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    ArenaAllocator() = default;
    ArenaAllocator(Arena& owner) : arena(&owner) {}
    template <class Other>
    ArenaAllocator(ArenaAllocator<Other> other) : arena(other.arena) {}

    T* allocate(std::size_t count) {
        static_assert(alignof(T) <= Arena::kAlignment);
        if (arena == nullptr) return std::allocator<T>().allocate(count);
        return static_cast<T*>(arena->allocate(count * sizeof(T)));
    }
    void deallocate(T* first, std::size_t count) {
        if (arena == nullptr) std::allocator<T>().deallocate(first, count);
    }
    bool operator==(const ArenaAllocator&) const = default;

    Arena* arena = nullptr;
};

// It must not grow within a Scope that ends before it does.
template <class T>
using ArenaVector = std::vector<T, ArenaAllocator<T>>;

}  // namespace dynascope
