#include "bytecode/opcode_table.h"

#include <initializer_list>
#include <string>

#include "support/error.h"

namespace dynascope {
namespace {

constexpr OpcodeTable index_opcodes(std::uint16_t magic, std::initializer_list<OpcodeInfo> rows) {
    OpcodeTable table{};
    table.magic = magic;
    for (std::uint8_t number = 0; OpcodeInfo& unknown : table.by_number) unknown.number = number++;
    for (const OpcodeInfo& row : rows) {
        table.by_opcode[static_cast<std::size_t>(row.opcode)] = row;
        // A cache is only ever skipped; running into one is a fault.
        if (row.opcode != Opcode::CACHE) table.by_number[row.number] = row;
    }
    return table;
}

constexpr std::array kTables = {
#include "bytecode/tables/all.inc"
};
static_assert(kTables.size() == kNewestVersion - kOldestVersion + 1);

constexpr std::array<std::string_view, kOpcodeCount> kNames = {
#include "bytecode/tables/names.inc"
};

}  // namespace

const OpcodeTable& opcode_table(Version version) {
    if (version < kOldestVersion || version > kNewestVersion) {
        throw FormatError("bytecode of Python 3." + std::to_string(version) + " is not supported (3." +
                          std::to_string(kOldestVersion) + " to 3." + std::to_string(kNewestVersion) +
                          " are)");
    }
    return kTables[version - kOldestVersion];
}

std::string_view opcode_name(Opcode opcode) { return kNames[static_cast<std::size_t>(opcode)]; }

}  // namespace dynascope
