#include "test/unit/catch.h"
#include "test/unit/sim/harness.h"

namespace tkw::sim::test {
namespace {

TEST_CASE("a race is reported with both sides") {
  const Case test{.body = R"(.loc 1 12 3
      @%first st.shared.b32 [%s+8], 1;
      @%w0 bar.arrive 1, 64; @!%w0 bar.sync 1, 64;
      .loc 1 14 5
      @!%w0 ld.shared.b32 %r0, [%s+8];
      @%first mov.b32 %r1, 0;
    SPIN:
      add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 9999; and.pred %p0, %p0, %first; @%p0 bra SPIN;
      .loc 1 17 3
      @%first st.shared.b32 [%s+8], 2;)",
                  .threads = 33};
  CHECK(
      report_of(FaultKind::Race, test) ==
      "data race in 'k': byte 8 of dynamic shared memory is written with nothing to order that after an earlier read\n"
      "  write by block 0, warp 0, lane 0\n"
      "    kernel.tkw:17:3\n"
      "    PTX line 109: @%first st.shared.b32 [%s+8], 2\n"
      "  earlier read by block 0, warp 1, lane 0\n"
      "    kernel.tkw:14:5\n"
      "    PTX line 104: @!%w0 ld.shared.b32 %r0, [%s+8]\n"
      "  note: a barrier must lie between them, which every lane involved arrives at");
}

/// Each thread passes a value to thread `%t ^ distance`, twice.
std::string exchange(int distance, const std::string& barrier) {
  return "xor.b32 %r1, %slot, " + std::to_string(4 * distance) + R"(;
      st.shared.b32 [%slot], 0; bar.sync 0;
      st.shared.b32 [%slot], %t;
      )" +
         barrier + R"( // written
      ld.shared.b32 %r0, [%r1];
      )" +
         barrier + R"( // read
      st.shared.b32 [%slot], %r0;
      st.global.b32 [%mine], %r0;)";
}

TEST_CASE("barriers order warps, and bar.warp.sync orders lanes") {
  for (const auto& [distance, barrier] :
       {std::pair{32, "bar.sync 0;"}, {32, "barrier.sync 3, 64;"}, {1, "bar.warp.sync -1;"}}) {
    const std::string body = exchange(distance, barrier);
    CHECK(run_seeds({.body = body, .threads = 64})[0] == static_cast<uint32_t>(distance));
    CHECK_THAT(report_of(FaultKind::Race, {.body = without(body, "// written"), .threads = 64}), has_text("ld.shared"));
    CHECK_THAT(report_of(FaultKind::Race, {.body = without(body, "// read"), .threads = 64}), has_text("ld.shared"));
  }
  CHECK_THAT(report_of(FaultKind::Race, {.body = exchange(32, "bar.warp.sync -1;"), .threads = 64}),
             has_text("warp 1"));
}

TEST_CASE("neighbouring bytes and equal values do not race") {
  CHECK_NOTHROW(run_seeds({.body = "add.u32 %r0, %s, %t; st.shared.b8 [%r0], %t;", .threads = 128}));
  CHECK(run_seeds({.body = "st.global.b32 [%out], 7;", .threads = 64, .blocks = 9})[0] == 7);
  CHECK_THAT(report_of(FaultKind::Race, {.body = "st.global.b32 [%out+12], %b;", .blocks = 2}),
             has_text("out[3] is written"));
  CHECK_THAT(report_of(FaultKind::Race, {.body = "st.global.b32 [%out], %t;"}), has_text("bar.warp.sync"));
}

TEST_CASE("the non-coherent cache must not read what the kernel wrote") {
  CHECK_THAT(report_of(FaultKind::Race, {.body = "st.global.b32 [%mine], 1; ld.global.nc.b32 %r0, [%mine];"}),
             has_text("non-coherent"));
}

TEST_CASE("the last block to take a ticket may read what the others wrote") {
  const std::string body = R"(
      mad.wide.u32 %d0, %b, 4, %out; setp.eq.u32 %p0, %t, 40; @%p0 st.global.b32 [%d0+8], %b;
      bar.sync 0; // gather
      @%first fence.acq_rel.gpu; // release
      @%first atom.relaxed.gpu.global.add.u32 %r0, [%out], 1;
      @%first fence.acq_rel.gpu; // acquire
      setp.eq.and.u32 %p1, %r0, 63, %first; bar.red.or.pred %p1, 0, %p1;
      @%p1 ld.global.b32 %r1, [%mine+8]; @%p1 red.global.add.u32 [%out+4], %r1;)";
  CHECK(run_seeds({.body = body, .threads = 64, .blocks = 64})[1] == 2016);
  for (const char* line : {"// gather", "// release", "// acquire"}) {
    INFO(line);
    CHECK_THAT(report_of(FaultKind::Race, {.body = without(body, line), .threads = 64, .blocks = 64}),
               has_text("out["));
  }
}

TEST_CASE("a spin lock makes progress between blocks and between lanes") {
  const auto locked = [](const std::string& scope) {
    return R"(
      setp.ge.u32 %p1, %t, 3; @%p1 ret;
    LOCK:
      atom.acquire.gpu.global.cas.b32 %r0, [%out], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra LOCK;
      ld.global.b32 %r1, [%out+4]; add.u32 %r1, %r1, 1; st.global.b32 [%out+4], %r1;
      st.release.)" +
           scope + ".global.b32 [%out], 0;";
  };
  CHECK(run_seeds({.body = locked("gpu"), .blocks = 5})[1] == 15);
  CHECK(run({.body = locked("gpu"), .blocks = 300, .options = {.threads = 2}})[1] == 900);
  CHECK_THAT(report_of(FaultKind::Race, {.body = locked("cta"), .blocks = 5}), has_text("gpu scope"));
}

TEST_CASE("a deadlock says who waits for what") {
  const std::string report = report_of(FaultKind::Deadlock, {.body = R"(
      @%first mbarrier.init.shared.b64 [%s+16], 2;
      bar.sync 0;
      setp.eq.u32 %p1, %w, 3; @%p1 ret;
      @!%w0 bar.sync 2, 96;
      @%first mbarrier.arrive.expect_tx.shared.b64 _, [%s+16], 64;
    WAIT:
      mbarrier.try_wait.parity.shared.b64 %p0, [%s+16], 0; @!%p0 bra WAIT;)",
                                                             .threads = 128});
  CHECK_THAT(report,
             has_text("block 0, warp 0, all lanes: waiting for phase 0 of the mbarrier at byte 16 of dynamic "
                      "shared memory, which lacks 1 of its 2 arrivals and 64 expected bytes\n    PTX line 107"));
  CHECK_THAT(report, has_text("warps 1-2, all lanes: waiting for barrier 2, at which 64 of 96 threads have arrived"));
  CHECK_THAT(report, has_text("warp 3: exited"));

  CHECK_THAT(report_of(FaultKind::Deadlock, {.body = "@%first bra OTHER; bar.sync 0; ret; OTHER: bar.sync 0;"}),
             has_text("lane 0: waiting for lanes 1-31 of the same warp"));
}

TEST_CASE("exited warps and a dangling arrival hold nobody up") {
  CHECK_NOTHROW(run_seeds({.body = "@%w0 ret; bar.sync 0; bar.arrive 1, 96;", .threads = 96}));
}

TEST_CASE("barriers are used by the rules") {
  CHECK_THAT(report_of(FaultKind::Illegal, {.body = "@%w0 bar.sync 1, 64; @!%w0 bar.sync 1, 96;", .threads = 64}),
             has_text("while it is gathering"));
  CHECK_THAT(report_of(FaultKind::Illegal, {.body = "@%first bar.sync 0;"}), has_text("turns off lanes 1-31"));
  CHECK_THAT(report_of(FaultKind::Illegal, {.body = "bar.sync 16;"}), has_text("no barrier 16"));
}

TEST_CASE("one lane's arrival speaks for its warp only after the warp has converged") {
  const std::string body = R"(
      @%first mbarrier.init.shared.b64 [%s+512], 1; st.shared.b32 [%slot], 0;
      bar.sync 0;
      @!%w0 bra CONSUME;
      st.shared.b32 [%slot], %t;
      bar.warp.sync -1;
      @%first mbarrier.arrive.shared.b64 %d0, [%s+512];
      ret;
    CONSUME:
      mbarrier.test_wait.parity.shared.b64 %p0, [%s+512], 0; @!%p0 bra CONSUME;
      ld.shared.b32 %r0, [%slot+-128]; st.global.b32 [%mine], %r0;)";
  CHECK(run_seeds({.body = body, .threads = 64, .target = "sm_80"})[63] == 31);
  CHECK_THAT(report_of(FaultKind::Race, {.body = without(body, "bar.warp"), .threads = 64}),
             has_text("warp 0, lane 1"));
}

TEST_CASE("mbarriers are used by the rules") {
  const std::string init = "@%first mbarrier.init.shared.b64 [%s], 1; bar.sync 0;";
  CHECK_THAT(report_of(FaultKind::Uninitialised, {.body = "mbarrier.arrive.shared.b64 _, [%s];"}),
             has_text("no mbarrier"));
  CHECK_THAT(report_of(FaultKind::Race,
                       {.body = "@%first mbarrier.init.shared.b64 [%s], 32; mbarrier.arrive.shared.b64 _, [%s];"}),
             has_text("after its initialisation"));
  CHECK_THAT(report_of(FaultKind::Illegal, {.body = init + "mbarrier.arrive.expect_tx.shared.b64 _, [%s], 16;"}),
             has_text("awaits only 0 more"));
  CHECK_THAT(report_of(FaultKind::Illegal, {.body = init + "@%first mbarrier.expect_tx.shared.b64 [%s], 1048576;"}),
             has_text("can count only to 1048575"));
  CHECK_THAT(
      report_of(FaultKind::Illegal, {.body = init + "st.shared.b32 [%s], 0; mbarrier.arrive.shared.b64 _, [%s];"}),
      has_text("has been overwritten"));
}

TEST_CASE("a shared address holds its block's rank") {
  const auto launch = [](const std::string& code) {
    return Case{.body = code, .blocks = 2, .cluster = 2, .out = Words(2)};
  };
  CHECK(run(launch("mad.wide.u32 %d0, %b, 4, %out; st.global.b32 [%d0], %s;")) == Words{0x400, 0x1000400});
  CHECK_THAT(report_of(FaultKind::OutOfBounds, launch("st.shared.b32 [1024], 0;")), has_text("used by rank 1 of 2"));
}

TEST_CASE("a block's shared memory is reachable only while the block surely runs") {
  const std::string body = R"(
      barrier.cluster.arrive.relaxed; barrier.cluster.wait; // started
      mov.u32 %r0, %cluster_ctarank; xor.b32 %r0, %r0, 1; mapa.shared::cluster.u32 %r1, %slot, %r0;
      st.shared::cluster.b32 [%r1], %b;
      barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned; // written
      ld.shared::cluster.b32 %r2, [%r1]; ld.shared.b32 %r3, [%slot]; mad.lo.u32 %r2, %r2, 10, %r3;
      mad.wide.u32 %d0, %b, 4, %out; st.global.b32 [%d0], %r2;
      barrier.cluster.arrive.relaxed; barrier.cluster.wait; // finished)";
  const auto launch = [](const std::string& code) {
    return Case{.body = code, .blocks = 4, .cluster = 2, .out = Words(4)};
  };
  CHECK(run_seeds(launch(body)) == Words{1, 10, 23, 32});
  CHECK_THAT(report_of(FaultKind::Race, launch(without(body, "// started"))), has_text("has started"));
  CHECK_THAT(report_of(FaultKind::Race, launch(without(body, "// finished"))), has_text("exit"));
  CHECK_THROWS_AS(run(launch(without(body, "// written"))), Fault);
}

TEST_CASE("in a launch that may overlap the last, each warp waits before it uses global memory") {
  const std::string body = R"(
      st.shared.b32 [%slot], 7;
      @%w0 griddepcontrol.wait; // first
      @!%w0 griddepcontrol.wait; // second
      griddepcontrol.launch_dependents;
      st.global.b32 [%mine], 1;)";
  const auto launch = [](const std::string& code) {
    return Case{.body = code, .threads = 64, .overlaps = true, .out = Words(64)};
  };
  CHECK(run_seeds(launch(body)) == Words(64, 1));
  for (const char* wait : {"// first", "// second"})
    CHECK_THAT(report_of(FaultKind::Race, launch(without(body, wait))), has_text("before `griddepcontrol.wait`"));
}

}  // namespace
}  // namespace tkw::sim::test
