# Compiles the text of FILES into `target`, for kernels that are compiled at run time. HEADER
# declares, in NAMESPACE:
#
#   struct SourceFile { const char* path; const char* text; };  // path is relative to src/
#   std::span<const SourceFile> source_files();
function(stoker_embed target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAMESPACE;HEADER" FILES)
  string(REPLACE "::" "_" name ${arg_NAMESPACE})
  set(output ${PROJECT_BINARY_DIR}/generated/${name}_sources.cpp)
  set(script ${PROJECT_SOURCE_DIR}/cmake/scripts/embed.cmake)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} -DNAMESPACE=${arg_NAMESPACE} -DHEADER=${arg_HEADER}
            -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${arg_FILES}" -P ${script}
    DEPENDS ${arg_FILES} ${script}
    COMMENT "Embedding the sources of ${arg_NAMESPACE}"
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
endfunction()
