# A libFuzzer program for each parser; `./dev fuzz` builds and runs them. This is a project of its
# own, because it needs clang, and only the few sources that the parsers reach.
cmake_minimum_required(VERSION 3.25)
project(stoker_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH root)

find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
include_directories(${root}/include ${root}/src)
link_libraries(fmt::fmt nlohmann_json::nlohmann_json pcre2-8 utf8proc)

set(sanitizers address,undefined)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,${sanitizers}
  -fno-sanitize-recover=all -ffunction-sections -fdata-sections -Wno-deprecated-declarations)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
# What is never called may refer to sources that are left out.
add_link_options(-fsanitize=fuzzer,${sanitizers} LINKER:--gc-sections,-z,start-stop-gc)

function(sources_of library)
  list(TRANSFORM ARGN PREPEND ${root}/src/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(${library} STATIC ${sources})
endfunction()

sources_of(core core/atomic_file.cpp core/dims.cpp core/dtype.cpp core/error.cpp ops/format.cpp)
sources_of(formats formats/*.cpp formats/chat/*.cpp formats/tokenizer/*.cpp models/config_*.cpp
  models/rope.cpp)
sources_of(formulas runtime/formula_text.cpp dispatch/table.cpp expr/*.cpp ops/elementwise/*.cpp
  ops/exact.cpp ops/kit.cpp ops/parameter.cpp core/layout.cpp core/tensor.cpp)
sources_of(profiles dispatch/profile_file.cpp)

function(fuzzer parser library)
  add_executable(fuzz_${parser} ${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE harness ${library} core)
endfunction()

add_library(harness OBJECT harness.cpp)
fuzzer(chat_template formats)
fuzzer(config formats)
fuzzer(formula formulas)
fuzzer(gguf formats)
fuzzer(profile profiles)
fuzzer(safetensors formats)
fuzzer(tokenizer formats)
