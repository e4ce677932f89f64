#include "flow/callees.h"

#include "bytecode/versions.h"

namespace dynascope {

bool loads_for_call(const Graph& graph, NodeId id) {
    const Instruction& instruction = graph.instruction(graph[id].instruction);
    const Version version = graph.code->version;
    const bool has_call_bit =
        instruction.opcode == Opcode::LOAD_SUPER_ATTR ||
        (instruction.opcode == Opcode::LOAD_ATTR && python::load_attr_loads_methods(version)) ||
        (instruction.opcode == Opcode::LOAD_GLOBAL && python::pushes_null_after_callee(version));
    return instruction.opcode == Opcode::LOAD_METHOD || (has_call_bit && (instruction.arg & 1) != 0);
}

CalleeChecker::CalleeChecker(const Graph& graph, NodeId arm) : graph_(graph) {
    if (!python::pushes_null_before_callee(graph.code->version)) return;
    std::int32_t index = graph[arm].instruction;
    const Instruction& first = graph.instruction(index);
    if (first.opcode == Opcode::LOAD_GLOBAL && (first.arg & 1) != 0) ++nulls_;
    for (; index > 0 && graph.instruction(index - 1).opcode == Opcode::PUSH_NULL; --index) ++nulls_;
}

bool CalleeChecker::is_own_call(NodeId callee, NodeId operand, NodeId call) {
    const Version version = graph_.code->version;
    const Node& loader = graph_[callee];
    // A generator expression is called with its iterator, and needs no NULL.
    if (loads_for_call(graph_, callee) || graph_[operand].op == Op::Iterate) return true;
    if (python::pushes_null_before_callee(version)) return --nulls_ >= 0;
    if (loader.op == Op::Load)
        return !python::pushes_null_for_calls(version) || loader.scope() != Scope::Global;
    // An attribute of an imported name is never loaded as a method, and any global may be one.
    const Node& object = graph_[std::max(callee - 1, 0)];
    if (python::imported_names_have_no_methods(version) && object.op == Op::Load &&
        (object.scope() == Scope::Global || object.scope() == Scope::Namespace))
        return true;
    const bool could_be_method = graph_[call].op == Op::Call &&
                                 (python::method_calls_take_keywords(version) || graph_[call].flag == 0);
    return !could_be_method || (loader.op != Op::Attribute && loader.op != Op::SuperAttribute);
}

}  // namespace dynascope
