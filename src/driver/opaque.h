// An Op::Opaque node is a call of the source model that its front end left whole. It is dropped if
// it is dead. Otherwise it is refused, written as a custom node, or run by a bundle's host. Each
// front end adds the attributes that its host needs to these:
//
//   op              the source's name for it, such as "aten::topk"
//   reason, advice  why it was left whole; absent if that has been reported already
//   arg.NAME        each constant argument, in a form that ONNX has
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ir/graph.h"

namespace opcast {

inline constexpr std::string_view kOpaqueArgumentPrefix = "arg.";

// From the source's ops ("mylib::op") to the user's nodes ("domain::OpType").
using CustomNodes = std::map<std::string, std::string>;

// The node that the user wants for an op or for all its overloads, or empty.
std::string custom_node_for(const std::string& op, const CustomNodes& custom_nodes);

// The refusal for an opaque node that has a reason.
Refusal refusal_for(const Node& opaque);

// Turns each opaque node into a custom node or a refusal. With `fallthrough`, an op that the user
// has not mapped becomes a custom node of its own name.
void settle_opaque_nodes(Graph& graph, const CustomNodes& custom_nodes, bool fallthrough,
                         Diagnostics& diagnostics);

}  // namespace opcast
