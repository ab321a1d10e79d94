#include "runtime/observer.hpp"

#include <utility>

#include "core/fail.hpp"
#include "stoker/experimental/device_interface.hpp"

namespace stoker {

class Observer::Pause {
 public:
  Pause() : paused_(std::exchange(active, nullptr)) {}
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() { active = paused_; }

 private:
  Observer* paused_;
};

Observer::Observer(Hooks hooks) : hooks_(std::move(hooks)) {
  require(active == nullptr, "a thread can tune, explain or take a timeline only one at a time");
  active = this;
  ++in_existence;
}

Observer::~Observer() {
  active = nullptr;
  --in_existence;
}

void Observer::show(const experimental::Call& call) const {
  const Pause pause;
  if (hooks_.see) hooks_.see(call);
}

void Observer::hand_over(const experimental::Kernel& row, const experimental::Call& call) const {
  const Pause pause;
  if (hooks_.launch) {
    hooks_.launch(row, call);
  } else {
    call.device->launch(row, call);
  }
}

}  // namespace stoker
