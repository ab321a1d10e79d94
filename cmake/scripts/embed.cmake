# Writes OUTPUT, which defines NAMESPACE::source_files() as HEADER declares it: the text of each
# of FILES, with its path below ROOT.
cmake_minimum_required(VERSION 3.25)

set(entries "")
foreach(file IN LISTS FILES)
  file(RELATIVE_PATH path ${ROOT} ${file})
  file(READ ${file} text)
  string(APPEND entries "      SourceFile{\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
list(LENGTH FILES count)

file(WRITE ${OUTPUT} "#include <array>

#include \"${HEADER}\"

std::span<const ${NAMESPACE}::SourceFile> ${NAMESPACE}::source_files() {
  static constexpr std::array<SourceFile, ${count}> kFiles = {
${entries}  };
  return kFiles;
}
")
