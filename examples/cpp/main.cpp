// Converts a model to ONNX at opset 13: convert_example MODEL OUT.onnx [SPEC]...
#include <opcast/opcast.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: convert_example MODEL OUT.onnx [SPEC]...\n";
    return 2;
  }
  opcast::ConvertOptions options;
  options.opset = 13;
  options.inputs.assign(argv + 3, argv + argc);

  const opcast::ConvertResult result = opcast::convert(argv[1], argv[2], options);
  if (!result) {
    std::cerr << result.message << '\n';
    return 1;
  }
  for (const auto& port : result.inputs)
    std::cout << "in  " << port.name << ": " << port.type << '\n';
  for (const auto& port : result.outputs)
    std::cout << "out " << port.name << ": " << port.type << '\n';
  for (const auto& note : result.notes) std::cerr << "note: " << note << '\n';
}
