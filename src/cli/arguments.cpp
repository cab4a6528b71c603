#include "cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/terminal.h"
#include "support/error.h"
#include "support/scan.h"
#include "version.h"

namespace opcast::cli {
namespace {

using Words = std::vector<std::string>;

constexpr PythonCommand kPythonCommands[] = {
    {"export", "opcast._api.export_command", "Export a Hugging Face model to a folder that runs"},
    {"verify", "opcast._verify.command", "Compare an ONNX file with its model by running both"},
    {"probe", "opcast._probe.command", "Measure a toolchain, and write its profile"},
};

const PythonCommand* find_python_command(const std::string& name) {
  const auto* found = std::ranges::find(kPythonCommands, name, &PythonCommand::name);
  return found == std::end(kPythonCommands) ? nullptr : found;
}

constexpr const char* kConvertExamples = R"(  opcast convert model.pt2 -o model.onnx --opset 13
  opcast convert model.onnx -o older.onnx --opset 11
  opcast convert scripted.pt --input 'x:float32[batch,3,224,224]' --target tensorrt-8)";

constexpr const char* kOtherExamples = R"(
  opcast export google-t5/t5-small -o t5
  opcast inspect model.pt2
  opcast verify model.pt2 model.onnx
  opcast ops 'conv*' --opset 11

Exit status: 0 done; 1 the model cannot be compiled as asked, or verify found a difference;
2 bad arguments, or a file that cannot be read or written.)";

constexpr const char* kSpecHelp =
    R"(MODEL is an ONNX file, or one from torch.export.save or torch.jit.save.

Give one --input for each input, in order. It supplies a TorchScript file's input types; for a .pt2
it renames inputs and axes, or pins a dynamic axis to a size. For an ONNX file it may also free a
fixed axis, and specs that bear the inputs' names may be for only some of them.
  x:float32[batch,3,224,224]     a word, -1 or ? is a dynamic axis, and [] is a scalar
  ids:int64[batch,seq]@0..30521  with the range that the values stay in
  steps:int  scale:float=0.5     a Python number, given at run time or fixed
  mask:none                      None, for an Optional argument)";

void add_repeated(CLI::App& command, const std::string& name, Words& values, const char* type,
                  const std::string& help) {
  command.add_option(name, values, help)->allow_extra_args(false)->type_name(type);
}

void add_text(CLI::App& command, const std::string& name, std::string& value, const char* type,
              const std::string& help) {
  command.add_option(name, value, help)->type_name(type);
}

// CLI11 would read 013 as octal.
void add_number(CLI::App& command, const std::string& name, std::optional<int>& value,
                const std::string& help) {
  const auto read = [&value, name](const std::string& text) {
    value = parse_number<int>(trimmed(text));
    if (!value) throw CLI::ValidationError(cat(name, " takes a whole number, not '", text, "'"));
  };
  command.add_option_function<std::string>(name, read, help)->type_name("N");
}

void add_destination(CLI::App& command, Arguments& arguments) {
  add_number(command, "--opset", arguments.convert.opset,
             "The opset to write, from 7 (default: see `opcast targets`)");
  command
      .add_option_function<std::string>(
          "--target",
          [&](const std::string& target) {
            arguments.convert.target = target;
            arguments.has_target = true;
          },
          "The runtime that must load it (default: onnxruntime)")
      ->type_name("NAME|FILE");
}

void add_model(CLI::App& command, Arguments& arguments) {
  add_text(command, "MODEL", arguments.path, "", "The file to read");
  add_repeated(command, "-i,--input", arguments.convert.inputs, "SPEC",
               "An input's name, type and shape");
  add_text(command, "--method", arguments.convert.method, "NAME",
           "A TorchScript method other than forward");
  add_text(command, "--model", arguments.convert.model, "NAME", "One of several models in a .pt2");
  command.footer(kSpecHelp);
}

void add_compiling(CLI::App& command, Arguments& arguments) {
  add_model(command, arguments);
  add_destination(command, arguments);
  command.add_flag("--int32", arguments.convert.int32, "Narrow int64 tensors to int32");
  command.add_flag("--strict", arguments.convert.strict, "Refuse wherever there would be a note");
  command.add_flag("--fallthrough", arguments.convert.fallthrough,
                   "Keep an unknown op as a custom node");
  command.add_flag("--state-io", arguments.convert.state_io,
                   "Make mutated buffers inputs as well as outputs");
  command.add_flag_callback(
      "--no-optimize", [&] { arguments.convert.optimize = false; }, "Skip the optimiser");
}

void add_precision(CLI::App& command, ConvertOptions& options) {
  add_text(command, "--precision", options.precision, "TYPE",
           "Compute in float16, bfloat16 or float32");
  command.add_flag("--keep-io-types", options.keep_io_types,
                   "Leave the inputs and outputs in the model's own types");
  add_repeated(command, "--keep-precision", options.keep_precision, "PATTERN",
               "Modules to leave as they are, such as lm_head or '*.norm*'");
  add_text(command, "--quantize", options.quantize, "MODE",
           "int8-weights, int4-weights, int8-dynamic or int8-static");
  add_number(command, "--block-size", options.block_size,
             "How many weights share a scale, from 16 to 256");
  add_text(command, "--calibration", options.calibration, "DATA.npz",
           "Real inputs, to measure ranges on (needs Python)");
}

void add_writing(CLI::App& command, Arguments& arguments) {
  add_compiling(command, arguments);
  add_precision(command, arguments.convert);
  add_repeated(command, "--output-names", arguments.convert.output_names, "A,B",
               "Names for the outputs");
  command.get_option("--output-names")->delimiter(',');
  add_repeated(command, "--dump-after", arguments.dump_after, "PASS",
               "Print the IR to standard error after a pass, or `all`");
  command.add_flag("--time-passes", arguments.time_passes,
                   "Print the time of each pass to standard error");
  command.add_flag("-q,--quiet", arguments.quiet, "Print only notes and errors");
}

void add_partitioning(CLI::App& command, Arguments& arguments) {
  PartitionArguments& partition = arguments.partition;
  add_text(command, "-o,--output", arguments.output, "DIR", "The bundle to write");
  add_writing(command, arguments);
  command.add_flag("--external-data", arguments.convert.external_data,
                   "Put each segment's weights in a data file");
  add_number(command, "--min-block-size", partition.min_block_size,
             "The fewest ops that make an ONNX segment (default: 3)");
  add_repeated(command, "--torch-op", partition.torch_ops, "NAME", "An op to leave to PyTorch");
  add_repeated(command, "--torch-module", partition.torch_modules, "PATH",
               "A module to leave to PyTorch");
  add_text(command, "--fallback-target", partition.fallback_target, "NAME|FILE",
           "A second target that runs the rest, in place of PyTorch");
  command.add_flag("--require-full-compilation", partition.require_full_compilation,
                   "Refuse if anything would fall back");
  add_text(command, "--dot", partition.dot, "FILE", "Draw the steps for Graphviz");
  command.add_flag("--dry-run", partition.dry_run, "Report, and write no bundle");
}

void add_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](Command id, const char* name, const char* help) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.callback([&arguments, id] { arguments.command = id; });
    command.add_flag("--json", arguments.json, "Print the result as JSON");
    return command;
  };
  CLI::App& convert = add(Command::Convert, "convert", "Compile a model to ONNX");
  add_text(convert, "-o,--output", arguments.output, "OUT.onnx",
           "The file to write (default: MODEL's name with .onnx)");
  add_writing(convert, arguments);
  convert.add_flag("--external-data", arguments.convert.external_data,
                   "Put the weights in a data file (default: only past 2 GiB)");
  convert.footer(cat(kSpecHelp, "\n\nExamples:\n", kConvertExamples));

  add_compiling(add(Command::Inspect, "inspect", "Describe a model, and where it can run"),
                arguments);

  for (const PythonCommand& command : kPythonCommands)
    add(Command::InPython, command.name, cat(command.help, " (needs Python)").c_str());

  add_partitioning(add(Command::Partition, "partition",
                       "Split a model into ONNX segments and PyTorch fallbacks"),
                   arguments);

  CLI::App& ops = add(Command::Ops, "ops", "List the PyTorch operators that opcast compiles");
  add_text(ops, "PATTERN", arguments.pattern, "", "Part of a name, or a pattern with * and ?");
  add_destination(ops, arguments);

  add(Command::Targets, "targets", "List the built-in targets");
}

std::string suggestion(const std::string& word, const Words& candidates) {
  const std::string match = closest_match(word, candidates);
  return match.empty() ? "" : cat("; did you mean '", match, "'?");
}

[[noreturn]] void reject_command(const CLI::App& app, const std::string& word) {
  Words names = {"--help", "--version"};
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  const bool is_path = word.find_first_of("./") != std::string::npos;
  std::string hint = suggestion(word == "compile" ? "convert" : word, names);
  if (is_path) hint = cat("; did you mean `opcast convert ", word, "`?");
  if (hint.empty() && word.starts_with('-')) hint = "; options come after the command";
  throw UsageError(printable(cat("unknown command '", word, "'", hint)) + "\nSee `opcast --help`.");
}

Words long_options(const CLI::App& command) {
  Words names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  return names;
}

std::string describe_unknown_option(const std::string& name, const Words& known) {
  // As with --opset-version, or --external.
  const auto alike = std::ranges::find_if(known, [&](const std::string& option) {
    return name.size() > 3 && option.starts_with(name);
  });
  const auto stem = std::ranges::find(known, name.substr(0, name.find_first_of("-_", 2)));
  std::string dashed = name;
  std::ranges::replace(dashed, '_', '-');
  const std::string& nearest = std::ranges::count(known, dashed) != 0 ? dashed
                               : alike != known.end()                 ? *alike
                               : stem != known.end()                  ? *stem
                                                                      : name;
  return cat("unknown option '", name, "'", suggestion(nearest, known));
}

std::string describe_extra(const CLI::App& command, const Words& extras) {
  const auto flag =
      std::ranges::find_if(extras, [](const std::string& word) { return word.starts_with('-'); });
  if (flag == extras.end()) {
    const std::string& word = extras.front();
    const char* hint = word.ends_with(".onnx")               ? "; the output is given with -o"
                       : word.find(':') != std::string::npos ? "; each input needs its own --input"
                                                             : "";
    return cat("unexpected argument '", word, "'", hint);
  }
  return describe_unknown_option(flag->substr(0, flag->find('=')), long_options(command));
}

[[noreturn]] void reject(const CLI::App& command, const std::string& problem) {
  throw UsageError(cat(printable(problem), "\nSee `opcast ", command.get_name(), " --help`."));
}

// -opset=13 would be read as -o pset=13.
void check_dashes(const CLI::App& command, const Words& words) {
  const Words known = long_options(command);
  for (const std::string& word : words) {
    if (word == "--") return;
    const std::string name = word.substr(0, word.find('='));
    if (std::ranges::count(known, "-" + name) == 0) continue;
    reject(command, cat("unknown option '", name, "'", suggestion("-" + name, known)));
  }
}

const CLI::App& find_command(const CLI::App& app, const std::string& name) {
  for (const CLI::App* command : app.get_subcommands({})) {
    if (command->get_name() == name) return *command;
  }
  reject_command(app, name);
}

}  // namespace

std::optional<Arguments> parse_arguments(const Words& words) {
  Arguments arguments;
  CLI::App app("opcast compiles PyTorch models to ONNX, for the opset and the runtime you name.",
               "opcast");
  app.allow_extras()->require_subcommand(0, 1);
  app.add_flag("-V,--version")->description("Print the version and exit");
  add_commands(app, arguments);
  app.footer(cat("Examples:\n", kConvertExamples,
                 kOtherExamples));  // last, or each command would inherit it

  if (words.empty()) throw UsageError("a command is missing\n" + app.help());
  if (words[0] == "-h" || words[0] == "--help" || words[0] == "help") {
    if (words.size() > 1 && find_python_command(words[1]) != nullptr)
      return parse_arguments({words[1], "--help"});
    print(words.size() > 1 ? find_command(app, words[1]).help("opcast") : app.help());
    return std::nullopt;
  }
  if (words[0] == "-V" || words[0] == "--version") {
    print("opcast " OPCAST_VERSION "\n");
    return std::nullopt;
  }
  if (const PythonCommand* command = find_python_command(words[0])) {
    return Arguments{.command = Command::InPython,
                     .python_command = command,
                     .forwarded = {words.begin() + 1, words.end()}};
  }

  const CLI::App& command = find_command(app, words[0]);
  check_dashes(command, words);
  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    print(command.help("opcast"));
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    reject(command, error.what());
  }
  Words extras = app.remaining(true);
  std::erase(extras, "--");
  if (!extras.empty()) reject(command, describe_extra(command, extras));
  if (command.get_option_no_throw("MODEL") != nullptr && arguments.path.empty()) {
    reject(command, "MODEL is missing");
  }
  // As when a shell variable is unset.
  const CLI::Option* output = command.get_option_no_throw("--output");
  if (output != nullptr && !output->empty() && arguments.output.empty()) {
    reject(command, "the path after -o is empty");
  }
  for (std::string& name : arguments.convert.output_names) name = std::string(trimmed(name));
  return arguments;
}

}  // namespace opcast::cli
