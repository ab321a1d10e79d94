include(GoogleTest)

# What the Vulkan validation layer prints, where `./dev test` has turned it on.
set(layer_complaint "Validation.(Error|Warning)")
# Most of lavapipe's time goes to LLVM, whose optimiser costs more than it saves on small tensors.
set(quick_lavapipe GALLIVM_PERF=nopt)
set(vulkan_rows Devices/Rows.KeepTheirGuarantees/vulkan)

# tests/<folder>/*.cpp make the program <folder>_test.
stoker_glob(test_sources tests/*.cpp)
list(TRANSFORM test_sources REPLACE "^${CMAKE_CURRENT_SOURCE_DIR}/([^/]+)/.*" "\\1"
  OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
list(REMOVE_ITEM folders support)

foreach(folder IN LISTS folders)
  set(test ${folder}_test)
  stoker_glob(sources tests/${folder}/*.cpp)
  stoker_executable(${test} ${sources})
  target_include_directories(${test} PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${test} PRIVATE stoker fmt::fmt hwy::hwy GTest::gmock_main)
  if(folder MATCHES "^(formats|memory|models)$")
    target_link_libraries(${test} PRIVATE stoker_models nlohmann_json::nlohmann_json)
  endif()
  # Tests spend their time in the library, and compile faster unoptimised.
  target_compile_options(${test} PRIVATE -O0)
  list(LENGTH sources count)
  if(count GREATER 3)
    stoker_precompile(${test} <gmock/gmock.h>)
  endif()
  gtest_discover_tests(${test} TEST_PREFIX ${folder}. DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    TEST_FILTER -${vulkan_rows} PROPERTIES FAIL_REGULAR_EXPRESSION ${layer_complaint})
endforeach()

# cuda_test runs on a driver that computes nothing. It lies where no other program can find it.
add_library(stand_in_driver SHARED support/stand_in_driver.cpp)
stoker_configure(stand_in_driver stand_in)
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(stand_in_driver PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(cuda_test PRIVATE stand_in_driver)

target_link_libraries(c_test PRIVATE DLPack::headers)
target_link_libraries(vulkan_test PRIVATE Vulkan::Headers)
add_test(NAME vulkan.verify COMMAND kernels_test --gtest_filter=${vulkan_rows})
set_tests_properties(vulkan.verify PROPERTIES ENVIRONMENT ${quick_lavapipe}
  FAIL_REGULAR_EXPRESSION ${layer_complaint} SKIP_REGULAR_EXPRESSION "SKIPPED" TIMEOUT 1500 COST 1000)
# lavapipe's subgroups are as wide as its vectors, 8 lanes unless this says otherwise.
foreach(lanes 4 16)
  math(EXPR bits "32 * ${lanes}")
  add_test(NAME vulkan.subgroups_of_${lanes} COMMAND vulkan_test --gtest_filter=*SubgroupRows*)
  set_tests_properties(vulkan.subgroups_of_${lanes} PROPERTIES
    ENVIRONMENT "LP_NATIVE_VECTOR_WIDTH=${bits};${quick_lavapipe}"
    FAIL_REGULAR_EXPRESSION ${layer_complaint} SKIP_REGULAR_EXPRESSION "SKIPPED" COST 100)
endforeach()
set_property(TEST vulkan.subgroups_of_16 APPEND PROPERTY
  ENVIRONMENT VK_DRIVER_FILES=${PROJECT_SOURCE_DIR}/build/debian-lavapipe/driver.json)

# examples/<name>.cpp or .c makes example_<name>, which is run as a test. It sees what a user sees.
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
stoker_glob(examples examples/*.cpp examples/*.c)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  stoker_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE stoker::stoker stoker::models)
  add_test(NAME example.${name} COMMAND example_${name})
endforeach()

# bench/<name>.cpp makes bench_<name>.
stoker_glob(benchmarks bench/*.cpp)
foreach(source IN LISTS benchmarks)
  cmake_path(GET source STEM name)
  stoker_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE stoker fmt::fmt)
endforeach()
target_link_libraries(bench_vulkan_start PRIVATE Vulkan::Headers ${CMAKE_DL_LIBS})
