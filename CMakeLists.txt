cmake_minimum_required(VERSION 3.20)
project(opcast VERSION 0.1.0 LANGUAGES CXX)

option(OPCAST_PYTHON "Build the Python module" OFF)
option(OPCAST_TESTS "Build the core's tests" OFF)
option(OPCAST_FUZZ "Build the libFuzzer targets (needs clang)" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
string(REPLACE -O3 -O2 CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC 12 reports these inside std::vector and std::string, on paths that cannot be taken.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-free-nonheap-object;-Wno-alloc-size-larger-than>"
                    "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-maybe-uninitialized>")

include(cmake/Dependencies.cmake)

set(generated ${PROJECT_BINARY_DIR}/generated)

# A family of rules is one file, so adding the file is all that registers it.
function(list_families directory output)
  file(GLOB files CONFIGURE_DEPENDS ${directory}/*.cpp)
  set(lines "")
  foreach(file IN LISTS files)
    get_filename_component(family ${file} NAME_WE)
    string(APPEND lines "FAMILY(${family})\n")
  endforeach()
  file(CONFIGURE OUTPUT ${generated}/${output} CONTENT "${lines}")
endfunction()
list_families(src/aten/rules lowering_families.def)
list_families(src/legalise/rules rewrite_families.def)
list_families(src/frontends/onnx/rules onnx_families.def)
file(CONFIGURE OUTPUT ${generated}/version.h CONTENT "#define OPCAST_VERSION \"${PROJECT_VERSION}\"\n")

file(GLOB_RECURSE data_files CONFIGURE_DEPENDS data/*)
add_custom_command(OUTPUT ${generated}/embedded_files.cpp DEPENDS ${data_files} cmake/Embed.cmake
  COMMAND ${CMAKE_COMMAND} -DDIRECTORY=${PROJECT_SOURCE_DIR}/data
          -DOUTPUT=${generated}/embedded_files.cpp -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|binding)/[^/]*$")
add_library(opcast_core STATIC ${library_sources} ${generated}/embedded_files.cpp)
target_include_directories(opcast_core PUBLIC src include ${generated})
target_link_libraries(opcast_core
  PUBLIC ${OPCAST_DEFLATE_LIBRARY} ${OPCAST_ZLIB_LIBRARY} Threads::Threads)

# The weight kernels must give the same bits with and without fused multiply-adds, and are of no use
# unoptimised. Their vectors cross no call that is not inlined, so the ABI does not matter.
set_source_files_properties(src/precision/kernels.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=off;-Wno-psabi" SKIP_PRECOMPILE_HEADERS ON)

# RapidJSON's writer adds an offset to a null pointer to learn that its stack is still empty.
set_source_files_properties(src/support/json_text.cpp PROPERTIES
  COMPILE_OPTIONS -fno-sanitize=pointer-overflow SKIP_PRECOMPILE_HEADERS ON)

# Most of a clean build would otherwise go into parsing the standard library again and again.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  target_precompile_headers(opcast_core PRIVATE <algorithm> <array> <cmath> <functional> <map>
    <memory> <optional> <set> <span> <string> <unordered_map> <vector>)
endif()

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cpp)
if(command_sources)
  add_executable(opcast ${command_sources})
  target_link_libraries(opcast PRIVATE opcast_core)
  # Only the command: a library leaves the choice to its host, and a sanitizer brings its own.
  if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_libraries(opcast PRIVATE ${OPCAST_MALLOC_LIBRARY} ${CMAKE_DL_LIBS})
  endif()
endif()

file(GLOB binding_sources CONFIGURE_DEPENDS src/binding/*.cpp)
if(OPCAST_PYTHON AND binding_sources)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
  target_link_libraries(_native PRIVATE opcast_core)
endif()

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS tests/core/*.cpp)
if(OPCAST_TESTS AND test_sources)
  find_package(GTest REQUIRED)
  add_executable(core_tests ${test_sources} src/cli/op_samples.cpp)
  target_include_directories(core_tests PRIVATE tests/core)
  # Tests find their files relative to the repository's root, which is their working directory.
  target_link_libraries(core_tests PRIVATE opcast_core GTest::gmock GTest::gtest_main)
endif()

if(SKBUILD)
  # The wheel's command starts faster, and runs on more machines, with its own C++ runtime.
  target_link_options(opcast PRIVATE $<$<PLATFORM_ID:Linux>:-static-libstdc++ -static-libgcc>)
  install(TARGETS opcast RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS _native LIBRARY DESTINATION opcast)
else()
  include(cmake/Install.cmake OPTIONAL)
endif()

if(OPCAST_FUZZ OR OPCAST_TESTS)
  add_subdirectory(fuzz)
endif()
