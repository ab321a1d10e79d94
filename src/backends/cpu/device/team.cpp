#include "backends/cpu/device/team.hpp"

#include <hwy/cache_control.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "backends/cpu/device/memory.hpp"
#include "core/layout.hpp"

namespace stoker::cpu {
namespace {

/// Waking a thread takes some 50 microseconds. This outlasts the host's work between two tokens.
constexpr std::chrono::microseconds kSpinTime{500};

/// Whether `done` came true in time.
template <class Predicate>
bool spin_until(const Predicate& done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 256; ++i) {
      if (done()) return true;
      hwy::Pause();
    }
    std::this_thread::yield();  // The thread that we wait for may need this core.
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// A member's place in the team, through which the leader offers it each loop. An offer that is not
/// taken up is withdrawn, so the leader never waits for a thread that is asleep or has no core.
class alignas(kCacheLine) Seat {
 public:
  /// The part of the loop that this member starts on. Others help with it once theirs is done.
  alignas(kCacheLine) std::atomic<std::int64_t> next = 0;
  std::int64_t end = 0;

  void offer() {
    if (state_.exchange(State::offered) != State::asleep) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_one();
  }

  void withdraw_or_wait() {
    if (change(State::offered, State::idle)) return;
    while (!spin_until([&] { return state_.load() != State::working; })) {
    }
  }

  void accept() {
    do {
      if (spin_until([&] { return state_.load() == State::offered; })) continue;
      std::unique_lock lock(mutex_);
      if (change(State::idle, State::asleep)) {
        wake_.wait(lock, [&] { return state_.load() != State::asleep; });
      }
    } while (!change(State::offered, State::working));
  }

  void finish() { state_.store(State::idle, std::memory_order_release); }

 private:
  enum class State : std::uint8_t { idle, asleep, offered, working };

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_ = State::idle;
  std::mutex mutex_;
  std::condition_variable wake_;
};

/// The team that this thread leads, unless it is inside one of that team's loops.
thread_local Team* led_team = nullptr;

}  // namespace

/// Never destroyed: its threads sleep until the process ends.
class Team {
 public:
  static Team& instance() {
    // A child of fork has none of the threads, so it abandons their team for a new one.
    static Team* team = [] {
      pthread_atfork(nullptr, nullptr, [] {
        team = new Team;
        led_team = nullptr;
      });
      return new Team;
    }();
    return *team;
  }

  bool try_take() { return !taken_.exchange(true, std::memory_order_acquire); }
  void give_back() { taken_.store(false, std::memory_order_release); }

  /// Gives the first exception that the loop threw, if any.
  std::exception_ptr run(const Loop& loop, int threads) {
    const std::int64_t grains = ceil_div(loop.count, loop.grain);
    loop_ = loop;
    members_ = recruit(static_cast<int>(std::min<std::int64_t>(threads, grains)));
    for (int member = 0; member < members_; ++member) {
      seats_[member]->next.store(grains * member / members_, std::memory_order_relaxed);
      seats_[member]->end = grains * (member + 1) / members_;
    }
    for (int member = 1; member < members_; ++member) seats_[member]->offer();
    work(0);
    for (int member = 1; member < members_; ++member) seats_[member]->withdraw_or_wait();
    return std::exchange(failure_, nullptr);
  }

 private:
  Team() { seats_[0] = std::make_unique<Seat>(); }

  /// Starts threads until the team has `wanted` members or the system refuses, and says how many
  /// of those it has.
  int recruit(int wanted) {
    try {
      for (; size_ < wanted; ++size_) {
        seats_[size_] = std::make_unique<Seat>();
        std::thread(&Team::serve, this, size_).detach();
      }
    } catch (const std::exception&) {
      return size_;
    }
    return wanted;
  }

  [[noreturn]] void serve(int member) {
    for (Seat& seat = *seats_[member];; seat.finish()) {
      seat.accept();
      work(member);
    }
  }

  void work(int member) noexcept {
    try {
      for (int i = 0; i < members_; ++i) drain(*seats_[(member + i) % members_], member);
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  void drain(Seat& seat, int member) const {
    while (seat.next.load(std::memory_order_relaxed) < seat.end) {
      const std::int64_t grain = seat.next.fetch_add(1, std::memory_order_relaxed);
      if (grain >= seat.end) return;
      const std::int64_t begin = grain * loop_.grain;
      loop_.call(loop_.body, begin, std::min(begin + loop_.grain, loop_.count), member);
    }
  }

  std::atomic<bool> taken_ = false;
  int size_ = 1;  ///< The leader is member 0.
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  alignas(kCacheLine) Loop loop_{};
  int members_ = 0;  ///< In this loop.
  std::array<std::unique_ptr<Seat>, kMaxThreads> seats_;
};

TeamLease::TeamLease() {
  if (led_team == nullptr && Team::instance().try_take()) led_team = taken_ = &Team::instance();
}

TeamLease::~TeamLease() {
  if (taken_ == nullptr) return;
  led_team = nullptr;
  taken_->give_back();
}

void run_on_team(const Loop& loop, int threads) {
  const TeamLease lease;
  Team* team = std::exchange(led_team, nullptr);
  if (team == nullptr) {
    loop.call(loop.body, 0, loop.count, 0);
    return;
  }
  const std::exception_ptr failure = team->run(loop, threads);
  led_team = team;
  if (failure) std::rethrow_exception(failure);
}

}  // namespace stoker::cpu
