# Headers, bundled libraries and the package that find_package(stoker) reads.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stoker)
set(version_file ${PROJECT_BINARY_DIR}/stoker-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)

install(DIRECTORY include/stoker TYPE INCLUDE)
install(DIRECTORY ${STOKER_BUNDLE_DIR} TYPE LIB)
install(FILES ${version_file} DESTINATION ${package_dir})

# Every dependency is private, so the exported targets are the whole package.
install(EXPORT stoker NAMESPACE stoker:: FILE stoker-config.cmake DESTINATION ${package_dir})
