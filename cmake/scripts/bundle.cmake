# Copies the third-party libraries that LIBRARY loads into DESTINATION, each as one plain file,
# since a wheel cannot hold links.
cmake_minimum_required(VERSION 3.25)

file(GET_RUNTIME_DEPENDENCIES
  LIBRARIES ${LIBRARY}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_INCLUDE_REGEXES "^lib(fmt|hwy|pcre2-8|utf8proc|glslang.*|SPIRV.*)\\.so"
  PRE_EXCLUDE_REGEXES ".*")

file(MAKE_DIRECTORY ${DESTINATION})
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${DESTINATION}/${name} ONLY_IF_DIFFERENT)
endforeach()
