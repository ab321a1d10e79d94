# How Stoker's libraries and programs are compiled and linked.
#
# The build folder has the layout of an installation, and every run path starts at $ORIGIN, so
# bin/ and lib/ can be copied to another machine:
#
#   bin/          programs
#   lib/          Stoker's libraries
#   lib/stoker/   the third-party libraries that they load, and every licence

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

find_program(STOKER_CCACHE ccache)
if(STOKER_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # A base folder lets checkouts and build folders share objects. Depend mode makes a miss cheap.
  # Without that sloppiness, ccache keeps nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_DEPEND=1
    CCACHE_SLOPPINESS=pch_defines,time_macros ${STOKER_CCACHE})
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

set(STOKER_BUNDLE_DIR ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}/stoker)

# Finds files in a folder and those below it. Adding a source file needs no edit of the build.
function(stoker_glob result)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Gives `target` the project's flags, and a place in `folder` of the layout above.
function(stoker_configure target folder)
  # -O2 compiles faster than -O3, which pays only in the CPU kernels.
  target_compile_options(${target} PRIVATE
    $<$<CONFIG:Release>:-O2> -Wall -Wextra -Wpedantic -Wno-missing-field-initializers -Wno-psabi)

  set(output ${PROJECT_BINARY_DIR}/${folder})
  file(RELATIVE_PATH to_lib ${output} ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
  string(REGEX REPLACE "/$" "" lib "$ORIGIN/${to_lib}")
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${output}
    LIBRARY_OUTPUT_DIRECTORY ${output}
    BUILD_RPATH "${lib};${lib}/stoker"
    INSTALL_RPATH "${lib};${lib}/stoker")
endfunction()

# Compiles the common headers, and any others given, once for all of `target`, which saves about a
# second a file.
function(stoker_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <mutex> <optional> <span>
    <string> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()

function(stoker_executable target)
  add_executable(${target} ${ARGN})
  stoker_configure(${target} ${CMAKE_INSTALL_BINDIR})
endfunction()

# A shared library that users link as stoker::<ALIAS>.
function(stoker_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" ALIAS SOURCES)
  add_library(${target} SHARED ${arg_SOURCES})
  add_library(stoker::${arg_ALIAS} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${arg_ALIAS})
  stoker_configure(${target} ${CMAKE_INSTALL_LIBDIR})

  # A user's project may be in C alone.
  target_compile_features(${target} INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)

  # Calls within the library are inlined or direct, never through the PLT: dispatch is timed in
  # nanoseconds.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions)
  stoker_limit_exports(${target})

  add_custom_command(TARGET ${target} POST_BUILD
    COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:${target}> -DDESTINATION=${STOKER_BUNDLE_DIR}
            -P ${PROJECT_SOURCE_DIR}/cmake/scripts/bundle.cmake
    VERBATIM)
  install(TARGETS ${target} EXPORT stoker INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()
