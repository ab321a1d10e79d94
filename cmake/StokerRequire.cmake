# stoker_require(<target> ...) defines <target>, taking the library from the first of
#
#   1. the system, if it is new enough;
#   2. conda-forge, into the build folder, if a conda client is on the PATH;
#   3. a pinned upstream release, built along with Stoker.
#
#   PACKAGE <name> <least version>     how to find a library that has a CMake package
#   HEADER <file> [LIBRARY <name>]     how to find one that has none
#   FOLDER <name>                      where, below include/, some packages put that header
#   CONTAINING <text>                  what that header holds if it is new enough
#   CONDA <package>...                 its name on conda-forge, with a version range
#   URL <archive>                      the upstream release
#   UPSTREAM_TARGET <name>             upstream's name for <target>, if that differs
#   OPTIONS <variable>=<value>...      settings for upstream's build
#   NOT_SHIPPED                        none of its code is installed, so neither is its licence

include(FetchContent)
include(StokerLicences)

find_program(STOKER_CONDA NAMES micromamba mamba conda pixi)

# The helpers see the arguments of stoker_require.
function(_stoker_check_header is_usable folder)
  file(READ ${folder}/${arg_HEADER} text)
  if(arg_CONTAINING AND NOT text MATCHES "${arg_CONTAINING}")
    set(${is_usable} FALSE PARENT_SCOPE)
  endif()
endfunction()

macro(_stoker_find)
  if(arg_PACKAGE)
    find_package(${arg_PACKAGE} CONFIG QUIET GLOBAL HINTS ${prefix})
    list(GET arg_PACKAGE 0 package)
    set(found_at ${${package}_DIR})
  else()
    find_path(${name}_INCLUDE_DIR ${arg_HEADER} HINTS ${prefix}/include PATH_SUFFIXES ${arg_FOLDER}
      VALIDATOR _stoker_check_header)
    if(arg_LIBRARY)
      find_library(${name}_LIBRARY ${arg_LIBRARY} HINTS ${prefix}/lib)
    endif()
    if(${name}_INCLUDE_DIR AND (${name}_LIBRARY OR NOT arg_LIBRARY))
      add_library(${target} INTERFACE IMPORTED GLOBAL)
      target_include_directories(${target} INTERFACE ${${name}_INCLUDE_DIR})
      target_link_libraries(${target} INTERFACE ${${name}_LIBRARY})
      set(found_at ${${name}_INCLUDE_DIR}/${arg_HEADER})
    endif()
  endif()
endmacro()

macro(_stoker_install_from_conda)
  message(STATUS "Taking ${arg_CONDA} from conda-forge")
  set(conda ${STOKER_CONDA})
  if(conda MATCHES "pixi$")
    list(APPEND conda exec micromamba)
  endif()
  # Without dependencies, so that conda's libstdc++ cannot shadow the system's.
  execute_process(
    COMMAND ${conda} create --yes --quiet --no-deps --prefix ${prefix}
            --override-channels --channel conda-forge ${arg_CONDA}
    OUTPUT_QUIET)
endmacro()

macro(_stoker_build_from_upstream)
  message(STATUS "Taking ${name} from ${arg_URL}")
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
  set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
  set(BUILD_SHARED_LIBS ON)
  set(BUILD_TESTING OFF)
  foreach(option IN LISTS arg_OPTIONS)
    string(REPLACE "=" ";" option ${option})
    set(${option} CACHE BOOL "" FORCE)
  endforeach()

  # Downloads only. Adding the folder by hand keeps upstream's files out of our installation.
  FetchContent_Declare(${name} URL ${arg_URL} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR source BINARY_DIR binary)
  if(arg_PACKAGE OR arg_LIBRARY)
    add_subdirectory(${source} ${binary} EXCLUDE_FROM_ALL SYSTEM)
  endif()

  if(NOT TARGET ${target})
    add_library(${target} INTERFACE IMPORTED GLOBAL)
    if(arg_UPSTREAM_TARGET)
      target_link_libraries(${target} INTERFACE ${arg_UPSTREAM_TARGET})
    else()
      target_include_directories(${target} INTERFACE ${source}/include)
    endif()
  endif()
endmacro()

function(stoker_require target)
  cmake_parse_arguments(PARSE_ARGV 1 arg
    NOT_SHIPPED "HEADER;FOLDER;CONTAINING;LIBRARY;URL;UPSTREAM_TARGET" "PACKAGE;CONDA;OPTIONS")
  if(TARGET ${target})
    return()  # The enclosing project brings its own, and answers for its licence.
  endif()
  string(REGEX MATCH "^[^:]+" name ${target})
  set(prefix ${PROJECT_BINARY_DIR}/conda/${name})
  list(APPEND CMAKE_PREFIX_PATH ${prefix})  # For the packages that this one needs.

  _stoker_find()
  if(NOT TARGET ${target} AND STOKER_CONDA)
    _stoker_install_from_conda()
    _stoker_find()
  endif()

  if(NOT TARGET ${target})
    _stoker_build_from_upstream()
    if(NOT arg_NOT_SHIPPED)
      stoker_licence_from_folder(${name} ${source})
    endif()
  elseif(NOT arg_NOT_SHIPPED)
    stoker_licence_from_package(${name} ${found_at})
  endif()
endfunction()
