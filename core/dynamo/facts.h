// What the live objects say about a frame that Dynamo rewrote. Its readable text rests on these facts.
// This is data alone: the passes that fold the text and the checker that proves it share nothing else.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace dynascope {

// A path names a value by how Dynamo's bytecode reaches it on entry, with Dynamo's own locals written out:
//
//     args, __import_torch    a parameter, cell or global, by its real name
//     __co_consts[8]          a constant that has no literal, by its index in the frame's table
//     __builtins__['slice']   a builtin that an instruction stands for, as BUILD_SLICE does
//     __import__('types')     the module of the function type, which MAKE_FUNCTION stands for
//     P.name  P[3]  P['key']  an attribute or item of P. A key has no quote or backslash in it
//     type(P)                 its class
//     new(P)                  an object that the frame makes with `B.__new__(P, ...)`
template <class Fact>
using ByPath = std::map<std::string, Fact, std::less<>>;

// What `object_setattr_ignore_descriptor(P, "name", value)` may be written as. Deleting is alike.
enum class StoreForm : std::uint8_t {
    Attribute,  // `P.name = value`, which `object.__setattr__(P, "name", value)` then is too
    DictItem,   // `P.__dict__["name"] = value`
};

struct Facts {
    // Values that are never rebound, and the source of an expression that gives the same value without any
    // effect: a dotted name, or a call with literal arguments. `__import_torch` is `torch`, and
    // `__co_consts[8]` is `torch.device("cpu")`. The source's first name is a builtin, one of `imports`, a
    // global of the user's, or the short name of one that Dynamo made.
    ByPath<std::string> spellings;

    // Names that `spellings` use, each with the statement that binds it. None is a variable of the frame, or
    // a global of the user's with another value.
    std::map<std::string, std::string, std::less<>> imports;

    // For `P._modules['a']`, `P._parameters['a']` and `P._buffers['a']`, the one step from P that gives the
    // same object: `.a`, `[0]` or `['a']`.
    ByPath<std::string> members;

    // By the path `P.name`. It holds for every store to that attribute in the frame.
    ByPath<StoreForm> stores;

    // By the path of each graph, a name for each of its results. It returns a fresh sequence of that length.
    ByPath<std::vector<std::string>> results;

    // Whether a container that the frame reaches is the dictionary of its globals or builtins.
    bool shares_globals = false;

    // Whether a store that Dynamo replays may run a property's setter, as on torch 2.8. That can change
    // anything.
    bool runs_setters = false;

    // The rest only chooses names and comments.

    // By the global that holds a resume function, or by the name of its code.
    struct Resume {
        std::vector<std::string> parameters;
        std::string comment;
    };
    ByPath<Resume> resumes;
    std::string break_comment;
};

}  // namespace dynascope
