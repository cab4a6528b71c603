# Script: writes OUTPUT, a C++ file that holds every text file under DIRECTORY.
file(GLOB_RECURSE names RELATIVE ${DIRECTORY} ${DIRECTORY}/*)
list(LENGTH names count)
file(WRITE ${OUTPUT} "#include <array>\n#include \"support/embedded.h\"\nnamespace opcast {\n"
  "using namespace std::string_view_literals;\nstd::span<const EmbeddedFile> embedded_files() {\n"
  "static constexpr std::array<EmbeddedFile, ${count}> files{{\n")
foreach(name IN LISTS names)
  file(READ ${DIRECTORY}/${name} text)
  file(APPEND ${OUTPUT} "{\"${name}\"sv, R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(APPEND ${OUTPUT} "}};\nreturn files;\n}\n}\n")
