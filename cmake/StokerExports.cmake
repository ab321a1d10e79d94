# Makes `target` export only what the public headers declare. The linker does the hiding, so the
# same objects serve a build with the tests, which reach inside and for which nothing is hidden.
function(stoker_limit_exports target)
  if(STOKER_TESTS)
    return()
  endif()
  stoker_glob(public include/stoker/*.hpp include/stoker/*.def)
  # What the model library takes from the kernel library's inside.
  set(private core/atomic_file.hpp core/disk_cache.hpp core/fail.hpp core/shared_library.hpp
    backends/cuda/driver.hpp backends/cuda/gpu.hpp)
  list(TRANSFORM private PREPEND ${PROJECT_SOURCE_DIR}/src/)

  set(output ${PROJECT_BINARY_DIR}/generated/${target}.map)
  set(script ${PROJECT_SOURCE_DIR}/cmake/scripts/exports.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DPUBLIC=${public}" "-DPRIVATE=${private}"
            -P ${script}
    DEPENDS ${public} ${private} ${script}
    COMMENT "Listing the exports of ${target}"
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
  target_link_options(${target} PRIVATE LINKER:--version-script=${output})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${output})
endfunction()
