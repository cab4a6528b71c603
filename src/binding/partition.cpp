// The partitioner, for opcast.compile.
#include "partition/partition.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <string>

#include "binding/calls.h"

namespace opcast {
namespace nb = nanobind;
namespace {

Partition partition_model(const PythonModel& model, nb::handle compile_record, nb::handle record,
                          const nb::list& capture_notes) {
  PartitionOptions options{.compile = compile_options(compile_record)};
  read_field(record, "min_block_size", options.min_block_size);
  read_field(record, "torch_executed_ops", options.torch_ops);
  read_field(record, "torch_executed_modules", options.torch_modules);
  read_field(record, "require_full_compilation", options.require_full_compilation);
  read_field(record, "provider_target", options.provider_target);
  read_field(record, "fallback_target", options.fallback_target);
  const FrontEnd front_end = with_notes(model, capture_notes);
  return without_gil([&] { return partition(front_end, options); });
}

}  // namespace

void bind_partition(nb::module_& module) {
  nb::class_<Partition>(module, "Partition")
      .def("warnings", [](const Partition& self) { return self.warnings; })
      .def("describe", [](const Partition& self) { return describe(self); })
      .def("write", [](const Partition& self, const nb::bytes& path) {
        const std::string folder = to_std_string(path);
        without_gil([&] { write_bundle(self, folder); });
      });
  module.def("partition", &partition_model);
}

}  // namespace opcast
