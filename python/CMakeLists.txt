find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

cmake_path(GET NB_DIR PARENT_PATH site_packages)
stoker_licence_from_folder(nanobind ${site_packages}/nanobind-*.dist-info/licenses)
stoker_licence_from_header(robin_map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)

# The installation's prefix is the package's folder: the module lies beside bin/ and lib/.
stoker_glob(sources python/src/*.cpp)
nanobind_add_module(_native NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
stoker_configure(_native .)
target_compile_definitions(_native PRIVATE STOKER_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE stoker::models DLPack::headers)
install(TARGETS _native LIBRARY DESTINATION .)

# The operators' type stubs come from their records, and so from the module itself.
set(stubs ${CMAKE_CURRENT_BINARY_DIR}/stubs)
add_custom_command(OUTPUT ${stubs}/ops.pyi ${stubs}/torch/ops.pyi
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py
          $<TARGET_FILE_DIR:_native> ${stubs}
  DEPENDS _native stoker write_stubs.py
  COMMENT "Writing the operators' type stubs"
  VERBATIM)
add_custom_target(stoker_stubs ALL DEPENDS ${stubs}/ops.pyi)
install(DIRECTORY ${stubs}/ DESTINATION .)
