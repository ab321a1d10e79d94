# Writes OUTPUT, a linker version script that exports what the headers PUBLIC and PRIVATE declare,
# each under its own version, and hides all else. Being read from the headers, it needs no upkeep.
cmake_minimum_required(VERSION 3.25)

# A name as the Itanium ABI spells it: "add" is "3add".
function(mangle result name)
  string(LENGTH ${name} length)
  set(${result} ${length}${name} PARENT_SCOPE)
endfunction()

# Appends to `patterns` those of the classes and functions in the header's first namespace.
function(read_header header)
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*|\\[\\[[^\n]*\\]\\] |[][;]" "" text "${text}")

  set(scope 6stoker)
  if(text MATCHES "\nnamespace stoker::([a-z_]+)")
    mangle(inner ${CMAKE_MATCH_1})
    string(APPEND scope ${inner})
  endif()

  string(REGEX MATCHALL "\n(class|struct) [A-Za-z0-9]+ " classes "${text}")
  foreach(class IN LISTS classes)
    string(REGEX REPLACE ".* (.+) " "\\1" name ${class})
    mangle(name ${name})
    # Its members, its const members, and its virtual table and type.
    list(APPEND patterns _ZN${scope}${name}* _ZNK${scope}${name}* _ZT[VIS]N${scope}${name}E)
  endforeach()

  # A declaration that starts a line belongs to the namespace.
  string(REGEX MATCHALL "\n[A-Za-z][^\n(]* [a-z_0-9]+\\(" functions "${text}")
  list(TRANSFORM functions REPLACE ".* (.+)\\(" "\\1")
  string(REGEX MATCHALL "\nSTOKER_[A-Z]+\\([a-z_0-9]+" elementwise "${text}")
  list(TRANSFORM elementwise REPLACE ".*\\(" "")
  list(TRANSFORM elementwise APPEND _into OUTPUT_VARIABLE into_forms)
  foreach(name IN LISTS functions elementwise into_forms)
    mangle(name ${name})
    list(APPEND patterns _ZN${scope}${name}[BE]*)
  endforeach()
  set(patterns ${patterns} PARENT_SCOPE)
endfunction()

function(list_symbols result headers)
  set(patterns ${ARGN})
  foreach(header IN LISTS headers)
    read_header(${header})
  endforeach()
  list(REMOVE_DUPLICATES patterns)
  list(JOIN patterns ";\n    " lines)
  set(${result} "${lines}" PARENT_SCOPE)
endfunction()

# Beside the named ones: the C interface, and C++'s operators, which are spelled in two letters.
list_symbols(public "${PUBLIC}" stoker_* _ZN6stoker[a-z][a-z]E*)
list_symbols(private "${PRIVATE}")
file(WRITE ${OUTPUT} "STOKER_1 {
  global:
    ${public};
  local: *;
};
STOKER_PRIVATE {
  global:
    ${private};
};
")
