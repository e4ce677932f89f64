// The libFuzzer target: any bytes, through the reader, the decompiler, the source map, the verifier and
// the checker.
#include <cstdint>

#include "bytecode/marshal.h"
#include "decompile.h"
#include "prove/prove.h"
#include "stepping/remap.h"
#include "support/error.h"
#include "verify/verify.h"

namespace {

// Capture hands over single functions, which takes other paths than a module does.
void exercise_alone(const dynascope::Code& code) {
    const dynascope::Decompiled source = dynascope::decompile(code);
    if (source.failures.empty()) dynascope::remap(code, source, 1);
    dynascope::verify(code, &code);
    dynascope::prove(code, code);
}

}  // namespace

// Any exception but FormatError escapes, and so counts as a crash.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    dynascope::Arena arena;
    const dynascope::Code* module = nullptr;
    try {
        module = &dynascope::read_pyc({data, size}, arena);
    } catch (const dynascope::FormatError&) {
        return 0;
    }
    exercise_alone(*module);
    const dynascope::Code* first = nullptr;
    for (const dynascope::Constant* constant : module->constants) {
        if (constant->code == nullptr) continue;
        if (first != nullptr) {
            dynascope::prove(*first, *constant->code);
            break;
        }
        first = constant->code;
        exercise_alone(*first);
    }
    return 0;
}
