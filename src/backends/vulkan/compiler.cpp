#include "backends/vulkan/compiler.hpp"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>

#include <cstring>
#include <map>
#include <memory>
#include <string_view>

#include "backends/vulkan/sources.hpp"
#include "core/disk_cache.hpp"
#include "core/fail.hpp"

namespace stoker::vulkan {
namespace {

struct Library {
  Library() {
    std::string all;
    for (const SourceFile& file : source_files()) {
      const char* name = std::strrchr(file.path, '/') + 1;
      by_name[name] = {name, file.text, std::strlen(file.text)};
      all += text("{}\n{}", name, file.text);
    }
    identity = text("glslang {}.{}.{} {}", GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR,
                    GLSLANG_VERSION_PATCH, fingerprint(all));
  }

  std::map<std::string_view, glsl_include_result_t> by_name;
  std::string identity;
};

Library& library() {
  static Library instance;
  return instance;
}

glsl_include_result_t* find_include(void* /*context*/, const char* name, const char* /*includer*/,
                                    std::size_t /*depth*/) {
  const auto found = library().by_name.find(name);
  return found == library().by_name.end() ? nullptr : &found->second;
}

std::string run_compiler(const std::string& source) {
  [[maybe_unused]] static const int started = glslang_initialize_process();
  const glslang_input_t input{
      .language = GLSLANG_SOURCE_GLSL,
      .stage = GLSLANG_STAGE_COMPUTE,
      .client = GLSLANG_CLIENT_VULKAN,
      .client_version = GLSLANG_TARGET_VULKAN_1_2,
      .target_language = GLSLANG_TARGET_SPV,
      .target_language_version = GLSLANG_TARGET_SPV_1_5,
      .code = source.c_str(),
      .default_version = 460,
      .default_profile = GLSLANG_NO_PROFILE,
      .messages = GLSLANG_MSG_DEFAULT_BIT,
      .resource = glslang_default_resource(),
      .callbacks = {.include_local = find_include,
                    .free_include_result = [](void*, glsl_include_result_t*) { return 0; }}};
  const std::unique_ptr<glslang_shader_t, void (*)(glslang_shader_t*)> shader(
      glslang_shader_create(&input), glslang_shader_delete);
  const std::unique_ptr<glslang_program_t, void (*)(glslang_program_t*)> program(
      glslang_program_create(), glslang_program_delete);
  const auto expect = [&](int succeeded) {
    if (succeeded != 0) return;
    fail(ErrorCode::device_failure, "glslang could not compile a shader: {}{}\n{}",
         glslang_shader_get_info_log(shader.get()), glslang_program_get_info_log(program.get()),
         source);
  };
  expect(glslang_shader_preprocess(shader.get(), &input));
  expect(glslang_shader_parse(shader.get(), &input));
  glslang_program_add_shader(program.get(), shader.get());
  expect(glslang_program_link(program.get(),
                              GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT));
  // The driver optimises, and does it better.
  glslang_spv_options_t options{.disable_optimizer = true};
  glslang_program_SPIRV_generate_with_options(program.get(), GLSLANG_STAGE_COMPUTE, &options);
  return {reinterpret_cast<const char*>(glslang_program_SPIRV_get_ptr(program.get())),
          glslang_program_SPIRV_get_size(program.get()) * 4};
}

}  // namespace

std::string compile(const std::string& source) {
  return cached_on_disk("vulkan-shaders", text("{}\n{}", library().identity, source),
                        [&] { return run_compiler(source); });
}

}  // namespace stoker::vulkan
