# Copies the licence of each library that is bundled or compiled in, from wherever that library
# came, to lib/stoker/licenses/<name>/. There it travels with the binaries.

set(STOKER_LICENCE_DIR ${STOKER_BUNDLE_DIR}/licenses)

# Takes the licence files that lie at the top of `folder`, as in a source tree.
function(stoker_licence_from_folder name folder)
  file(GLOB texts ${folder}/LICEN[CS]E* ${folder}/COPYING* ${folder}/NOTICE*)
  _stoker_copy_licence(${name} ${texts})
endfunction()

# Takes the licence of the conda or Debian package that installed `path`.
function(stoker_licence_from_package name path)
  _stoker_conda_licence(texts ${path})
  if(NOT texts)
    _stoker_debian_licence(texts ${path})
  endif()
  _stoker_copy_licence(${name} ${texts})
endfunction()

# Takes the comment that opens `header`, for a library that comes with no other text.
function(stoker_licence_from_header name header)
  if(EXISTS ${header})
    file(READ ${header} text)
    string(FIND "${text}" "*/" end)
    string(SUBSTRING "${text}" 0 ${end} text)
    file(WRITE ${STOKER_LICENCE_DIR}/${name}/LICENSE "${text}*/\n")
  endif()
  _stoker_copy_licence(${name})
endfunction()

# An earlier copy will do, since conda's package cache may have been cleaned since.
function(_stoker_copy_licence name)
  if(ARGN)
    file(COPY ${ARGN} DESTINATION ${STOKER_LICENCE_DIR}/${name} FOLLOW_SYMLINK_CHAIN)
  elseif(NOT EXISTS ${STOKER_LICENCE_DIR}/${name})
    message(NOTICE "Found no licence for ${name}. "
                   "Before you ship this build, put it in ${STOKER_LICENCE_DIR}/${name}/")
  endif()
endfunction()

# An environment holds only a record of each package, which says where it was unpacked.
function(_stoker_conda_licence result path)
  set(prefix ${path})
  while(NOT EXISTS ${prefix}/conda-meta AND prefix MATCHES "^(.+)/[^/]*$")
    set(prefix ${CMAKE_MATCH_1})
  endwhile()
  file(RELATIVE_PATH within_prefix ${prefix} ${path})
  file(GLOB records ${prefix}/conda-meta/*.json)
  foreach(record IN LISTS records)
    file(READ ${record} json)
    string(FIND "${json}" "\"${within_prefix}" position)
    if(position GREATER -1)
      string(JSON package ERROR_VARIABLE ignored GET "${json}" link source)
      file(GLOB texts ${package}/info/licenses/*)
      set(${result} ${texts} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Debian's copyright files refer to the common licences instead of quoting them.
function(_stoker_debian_licence result path)
  file(REAL_PATH ${path} path)
  execute_process(COMMAND dpkg-query --search ${path} OUTPUT_VARIABLE owners ERROR_QUIET)
  string(REGEX MATCH "^[^:,]+" package "${owners}")
  set(copyright /usr/share/doc/${package}/copyright)
  if(package AND EXISTS ${copyright})
    file(READ ${copyright} text)
    string(REGEX MATCHALL "/usr/share/common-licenses/[-.A-Za-z0-9]*[A-Za-z0-9]" cited "${text}")
    file(GLOB texts ${copyright} ${cited})
    set(${result} ${texts} PARENT_SCOPE)
  endif()
endfunction()
