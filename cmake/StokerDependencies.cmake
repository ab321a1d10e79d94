# Every third-party library, and where to get it.

include(StokerRequire)

find_package(Threads REQUIRED)

stoker_require(fmt::fmt
  PACKAGE fmt 9
  CONDA "fmt>=9,<11"
  URL https://github.com/fmtlib/fmt/archive/refs/tags/10.2.1.tar.gz)

stoker_require(hwy::hwy
  PACKAGE hwy 1.2
  CONDA "libhwy>=1.2,<1.5"
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  UPSTREAM_TARGET hwy
  OPTIONS HWY_ENABLE_CONTRIB=OFF HWY_ENABLE_EXAMPLES=OFF HWY_ENABLE_INSTALL=OFF
          HWY_ENABLE_TESTS=OFF)

stoker_require(Vulkan::Headers
  PACKAGE VulkanHeaders 1.4.311
  CONDA "libvulkan-headers>=1.4.311,<1.5"
  URL https://github.com/KhronosGroup/Vulkan-Headers/archive/refs/tags/v1.4.321.tar.gz
  OPTIONS VULKAN_HEADERS_ENABLE_MODULE=OFF)

stoker_require(VulkanMemoryAllocator::headers
  HEADER vk_mem_alloc.h FOLDER vma
  CONDA "vulkan-memory-allocator>=3,<4"
  URL https://github.com/GPUOpen-LibrariesAndSDKs/VulkanMemoryAllocator/archive/refs/tags/v3.3.0.tar.gz)

stoker_require(glslang::glslang
  PACKAGE glslang 16
  CONDA "glslang>=16,<17" spirv-tools
  URL https://github.com/KhronosGroup/glslang/archive/refs/tags/16.0.0.tar.gz
  OPTIONS BUILD_EXTERNAL=OFF ENABLE_OPT=OFF ENABLE_HLSL=OFF ENABLE_GLSLANG_BINARIES=OFF
          GLSLANG_TESTS=OFF GLSLANG_ENABLE_INSTALL=OFF)
if(SPIRV-Tools_DIR)  # A packaged glslang brings it along.
  stoker_licence_from_package(SPIRV-Tools ${SPIRV-Tools_DIR})
endif()

# Its CMake package calls every release 0.6, so the header must show its age itself.
stoker_require(DLPack::headers
  HEADER dlpack/dlpack.h CONTAINING DLPackExchangeAPIHeader
  CONDA "dlpack>=1.3,<2"
  URL https://github.com/dmlc/dlpack/archive/refs/tags/v1.3.tar.gz)

if(STOKER_MODELS)
  stoker_require(nlohmann_json::nlohmann_json
    PACKAGE nlohmann_json 3.11
    CONDA "nlohmann_json>=3.11,<4"
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz)

  stoker_require(CLI11::CLI11
    PACKAGE CLI11 2.1
    CONDA "cli11>=2.1,<3"
    URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz)

  stoker_require(PCRE2::8BIT
    HEADER pcre2.h LIBRARY pcre2-8
    CONDA "pcre2>=10.42,<11"
    URL https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.44/pcre2-10.44.tar.gz
    UPSTREAM_TARGET pcre2-8-shared
    OPTIONS PCRE2_SUPPORT_JIT=ON PCRE2_BUILD_PCRE2GREP=OFF PCRE2_BUILD_TESTS=OFF)

  stoker_require(utf8proc::utf8proc
    HEADER utf8proc.h LIBRARY utf8proc
    CONDA "libutf8proc>=2.8,<3"
    URL https://github.com/JuliaStrings/utf8proc/archive/refs/tags/v2.10.0.tar.gz
    UPSTREAM_TARGET utf8proc
    OPTIONS UTF8PROC_INSTALL=OFF)

  # Headers only: libcurl is opened when a model has to be downloaded.
  stoker_require(CURL::headers NOT_SHIPPED
    HEADER curl/curl.h
    CONDA "libcurl>=7.88,<9"
    URL https://github.com/curl/curl/releases/download/curl-8_10_1/curl-8.10.1.tar.xz)
endif()

if(STOKER_TESTS)
  stoker_require(GTest::gmock_main NOT_SHIPPED
    PACKAGE GTest 1.12
    CONDA "gmock>=1.12,<1.15" "gtest>=1.12,<1.15"
    URL https://github.com/google/googletest/archive/refs/tags/v1.14.0.tar.gz
    OPTIONS INSTALL_GTEST=OFF)
endif()
