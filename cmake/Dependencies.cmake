# Finds the system libraries, and names the Debian package of each one that is missing.
set(missing_packages "")

function(need_header header package)
  string(MAKE_C_IDENTIFIER "OPCAST_${header}" variable)
  find_path(${variable} ${header})
  if(${variable})
    include_directories(SYSTEM ${${variable}})
  else()
    set(missing_packages ${missing_packages} ${package} PARENT_SCOPE)
  endif()
endfunction()

need_header(protozero/pbf_writer.hpp libprotozero-dev)
need_header(rapidjson/document.h rapidjson-dev)
need_header(libdeflate.h libdeflate-dev)
need_header(zlib.h zlib1g-dev)
need_header(CLI/CLI.hpp libcli11-dev)
need_header(toml++/toml.h libtomlplusplus-dev)
if(OPCAST_TESTS)
  need_header(gtest/gtest.h libgtest-dev)
  need_header(gmock/gmock.h libgmock-dev)
endif()
if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "opcast needs these packages to build: ${names}\n"
                      "On Debian or Ubuntu: sudo apt-get install ${names}")
endif()

# Static, so that a wheel needs nothing from the machine that it is installed on.
find_library(OPCAST_DEFLATE_LIBRARY NAMES libdeflate.a deflate REQUIRED)
find_library(OPCAST_ZLIB_LIBRARY NAMES libz.a z REQUIRED)
find_package(Threads REQUIRED)
