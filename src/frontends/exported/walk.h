// Runs one graph of an exported program through a Lowering.
#pragma once

#include <string>
#include <unordered_map>

#include "aten/lowering.h"

namespace opcast {

class ExportedWalk {
 public:
  ExportedWalk(Lowering& lowering, bool autocast, int depth = 0);

  // Arguments and results hold handles. A call that fails is refused, and the walk goes on.
  Args run(const ExportedGraph& graph, const Args& inputs);

  Arg evaluate(const ExportedArgument& argument) const;

 private:
  void bind(const ExportedValue& value, const Arg& result);
  Arg dispatch(const ExportedCall& call);
  Arg call_operator(const ExportedCall& call);
  const Schema& schema_of(const ExportedCall& call);

  // In higher_order.cpp. The results are flat, and hold handles.
  Args call_higher_order(const ExportedCall& call);
  Args flat_arguments(const ExportedCall& call, size_t first, size_t end) const;
  Values run_region(const ExportedCall& call, size_t position, const Args& inputs);
  Values lower_cond(const ExportedCall& call);
  Values lower_while_loop(const ExportedCall& call);
  Values lower_associative_scan(const ExportedCall& call);
  Values lower_scan(const ExportedCall& call, const Args& initial, size_t sequences);

  Lowering& lowering_;
  bool autocast_;
  int depth_;
  std::unordered_map<std::string, Arg> names_;
};

}  // namespace opcast
