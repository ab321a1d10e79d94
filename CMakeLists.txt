cmake_minimum_required(VERSION 3.25)
project(stoker VERSION 0.1.0 DESCRIPTION "Tensor kernels for CPUs and GPUs" LANGUAGES CXX)

option(STOKER_MODELS "Build the model library and the stoker command" ON)
option(STOKER_TESTS "Build the tests, examples and benchmarks" OFF)
option(STOKER_PYTHON "Build the Python module (pip turns this on)" OFF)
if((STOKER_TESTS OR STOKER_PYTHON) AND NOT STOKER_MODELS)
  message(FATAL_ERROR "The tests and the Python module need STOKER_MODELS")
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(StokerTargets)
include(StokerDependencies)
include(StokerEmbed)
include(StokerExports)

stoker_glob(kernel_sources
  src/core/*.cpp src/expr/*.cpp src/ops/*.cpp src/dispatch/*.cpp src/backends/*.cpp
  src/runtime/*.cpp)
stoker_library(stoker ALIAS stoker SOURCES ${kernel_sources})
target_link_libraries(stoker PRIVATE
  fmt::fmt hwy::hwy Vulkan::Headers VulkanMemoryAllocator::headers glslang::glslang
  glslang::glslang-default-resource-limits Threads::Threads ${CMAKE_DL_LIBS})
stoker_precompile(stoker)

# DLPack and the C interface. They alone need DLPack's header.
stoker_glob(interop_sources src/interop/*.cpp)
add_library(stoker_interop OBJECT ${interop_sources})
stoker_configure(stoker_interop ${CMAKE_INSTALL_LIBDIR})
target_include_directories(stoker_interop PRIVATE include src)
target_compile_definitions(stoker_interop PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
target_link_libraries(stoker_interop PRIVATE fmt::fmt DLPack::headers)
target_sources(stoker PRIVATE $<TARGET_OBJECTS:stoker_interop>)

stoker_glob(cpu_sources src/backends/cpu/*.cpp)
# Both flags keep IEEE results. Without traps, loops that choose between floats vectorise; without
# contraction, only the multiply-adds that a kernel asks for are fused.
set_source_files_properties(${cpu_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math;-ffp-contract=off"
  SKIP_PRECOMPILE_HEADERS ON)

stoker_glob(cuda_sources src/backends/cuda/*.cu src/backends/cuda/*.cuh src/backends/gpu/fault.hpp
  src/ops/padded_axis.hpp src/ops/quant/*.hpp)
stoker_embed(stoker NAMESPACE stoker::cuda HEADER backends/cuda/sources.hpp FILES ${cuda_sources})

stoker_glob(shaders src/backends/vulkan/*.comp src/backends/vulkan/*.glsl)
stoker_embed(stoker NAMESPACE stoker::vulkan HEADER backends/vulkan/sources.hpp FILES ${shaders})

if(STOKER_MODELS)
  stoker_glob(model_sources src/formats/*.cpp src/models/*.cpp src/train/*.cpp)
  stoker_library(stoker_models ALIAS models SOURCES ${model_sources})
  target_link_libraries(stoker_models
    PUBLIC stoker
    PRIVATE fmt::fmt nlohmann_json::nlohmann_json PCRE2::8BIT utf8proc::utf8proc CURL::headers
            Threads::Threads ${CMAKE_DL_LIBS})
  stoker_precompile(stoker_models <nlohmann/json.hpp>)

  stoker_glob(command_sources cli/*.cpp)
  stoker_executable(stoker_command ${command_sources})
  set_target_properties(stoker_command PROPERTIES OUTPUT_NAME stoker)
  target_compile_definitions(stoker_command PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
  # Optimising the argument parser would only slow the build.
  set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
  target_link_libraries(stoker_command
    PRIVATE stoker_models fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11)
  stoker_precompile(stoker_command <nlohmann/json.hpp>)
  install(TARGETS stoker_command)
endif()

if(STOKER_PYTHON)
  add_subdirectory(python)
endif()

if(STOKER_TESTS)
  enable_language(C)
  enable_testing()
  add_subdirectory(tests)
endif()

include(StokerInstall)
