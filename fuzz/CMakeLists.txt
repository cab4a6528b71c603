# See docs/trust.md. The library gets its coverage and sanitizer flags from CMAKE_CXX_FLAGS.
if(TARGET core_tests)
  target_sources(core_tests PRIVATE targets.cpp regression_test.cpp)
endif()

if(OPCAST_FUZZ)
  add_executable(fuzz main.cpp mutate_words.cpp targets.cpp)
  target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/tests/core)
  target_link_libraries(fuzz PRIVATE opcast_core)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
