# Headers, bundled libraries, licences and what find_package(stoker) and pkg-config read.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/stoker)
set(version_file ${PROJECT_BINARY_DIR}/stoker-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMajorVersion)

stoker_licence_from_folder(stoker ${PROJECT_SOURCE_DIR})

install(DIRECTORY include/stoker TYPE INCLUDE)
install(DIRECTORY ${STOKER_BUNDLE_DIR} TYPE LIB)
install(FILES ${version_file} DESTINATION ${package_dir})

# Every dependency is private, so the exported targets are the whole package.
install(EXPORT stoker NAMESPACE stoker:: FILE stoker-config.cmake DESTINATION ${package_dir})

# The paths start at the file itself, so that an installation can be moved.
function(stoker_pkg_config library link)
  file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/stoker.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

stoker_pkg_config(stoker -lstoker)
if(STOKER_MODELS)
  stoker_pkg_config(stoker-models "-lstoker_models -lstoker")
endif()
