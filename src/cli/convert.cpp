#include <chrono>
#include <filesystem>

#include "api/conversion.h"
#include "cli/commands.h"
#include "cli/graph_facts.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "frontends/identify.h"
#include "frontends/open_model.h"
#include "targets/target.h"
#include "write/write.h"

namespace opcast::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct Conversion {
  std::string path;
  Compiled compiled;
  Counts casts;
  WriteResult written;
  int64_t milliseconds = 0;
};

std::string output_path(const Arguments& arguments) {
  if (arguments.output == "-") throw UsageError("-o needs a file; opcast does not write to a pipe");
  std::string path = arguments.output;
  if (path.empty()) {
    const bool is_onnx = is_onnx_file(arguments.path);
    path =
        std::filesystem::path(arguments.path).replace_extension(is_onnx ? ".opcast.onnx" : ".onnx");
  }
  protect_inputs(arguments.path, arguments.convert, path);
  return path;
}

WriteResult write_with_progress(const Conversion& conversion, const Arguments& arguments) {
  const Compiled& compiled = conversion.compiled;
  WriteOptions options = write_options_for(arguments.convert, compiled);
  ProgressLine line("writing weights");
  if (!arguments.quiet) {
    options.progress = [&](uint64_t done, uint64_t total) { line.update(done, total); };
  }
  return write_model(*compiled.graph, options, conversion.path);
}

void print_summary(const Conversion& conversion) {
  const auto& [path, compiled, casts, written, milliseconds] = conversion;
  Table table = {{"opset", cat(compiled.opset, " (IR version ", written.ir_version, "), for ",
                               compiled.target->name)}};
  add_port_rows(table, "inputs", inputs_of(*compiled.graph));
  add_port_rows(table, "outputs", outputs_of(*compiled.graph));
  table.push_back({"graph", cat(counted(written.nodes, "node"), ", ",
                                counted(written.initializers, "initializer"))});
  table.push_back({"size", cat(readable_bytes(written.file_bytes),
                               written.data_path.empty() ? "" : ", with " + written.data_path)});
  if (const auto error = summarise(compiled.weight_errors)) {
    table.push_back({"weights' error", printable(to_string(*error))});
  }
  const char* label = "casts added";
  for (const auto& [reason, count] : most_frequent_first(casts)) {
    table.push_back({label, cat(count, " x ", reason)});
    label = "";
  }
  table.push_back({"notes", compiled.notes.empty() ? "none" : to_string(compiled.notes.size())});
  table.push_back({"time", cat(milliseconds, " ms")});
  print(cat("wrote ", printable(path), "\n", tabulate(table, "  ")));
}

void print_json_summary(const Conversion& conversion) {
  const auto& [path, compiled, casts, written, milliseconds] = conversion;
  print_json({{"ok", true},
              {"path", path},
              {"data_path", json_or_null(written.data_path)},
              {"opset", compiled.opset},
              {"ir_version", written.ir_version},
              {"target", compiled.target->name},
              {"inputs", to_json(inputs_of(*compiled.graph))},
              {"outputs", to_json(outputs_of(*compiled.graph))},
              {"nodes", written.nodes},
              {"operators", to_json(count_ops(*compiled.graph))},
              {"initializers", written.initializers},
              {"bytes", written.file_bytes},
              {"weight_error", to_json(summarise(compiled.weight_errors))},
              {"casts_added", to_json(casts)},
              {"notes", to_json(compiled.notes)},
              {"seconds", static_cast<double>(milliseconds) / 1000}});
}

}  // namespace

void run_convert(const Arguments& arguments) {
  const Clock::time_point start = Clock::now();
  CompileOptions options = compile_options(arguments);
  CastLedger ledger;
  options.after_pass = [&ledger, dump = options.after_pass](const FinishedPass& pass) {
    if (pass.name == "lower" || pass.name == "optimise") ledger.record_own_casts(pass.graph);
    dump(pass);
  };

  const FrontEnd model = open_model(arguments.path, arguments.convert.model);
  Conversion conversion{.path = output_path(arguments), .compiled = compile(model, options)};
  conversion.casts = ledger.added_casts(*conversion.compiled.graph);
  conversion.written = write_with_progress(conversion, arguments);
  conversion.milliseconds =
      std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - start).count();

  for (const Note& note : conversion.compiled.notes) print_warning(to_string(note));
  if (arguments.json) {
    print_json_summary(conversion);
  } else if (!arguments.quiet) {
    print_summary(conversion);
  }
}

}  // namespace opcast::cli
