#include <bit>

#include "test/unit/catch.h"
#include "test/unit/sim/harness.h"

namespace tkw::sim::test {
namespace {

/// Allocates 32 columns at %r0, with the warp's own lanes at %r1, and an mbarrier at byte 8 of shared memory.
Case with_columns(const std::string& body) {
  return {.body = R"(
      @%w0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s], 32;
      @%first mbarrier.init.shared.b64 [%s+8], 1;
      bar.sync 0;
      ld.shared.b32 %r0, [%s]; mad.lo.u32 %r1, %w, 0x200000, %r0;)" +
                  body + R"(
      bar.sync 0; // all done
      @%w0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r0, 32;)",
          .threads = 128,
          .target = "sm_100a"};
}

Case without(Case test, const std::string& part) {
  test.body = test::without(test.body, part);
  return test;
}

TEST_CASE("the shapes of tcgen05.ld take the cells that the manual gives") {
  const auto cell_read_by = [](const std::string& load, int thread) {
    return run(with_columns(R"(
      shl.b32 %r10, %t, 8; add.u32 %r11, %r10, 1; add.u32 %r12, %r10, 2; add.u32 %r13, %r10, 3;
      add.u32 %r14, %r10, 4; add.u32 %r15, %r10, 5; add.u32 %r16, %r10, 6; add.u32 %r17, %r10, 7;
      tcgen05.st.sync.aligned.32x32b.x8.b32 [%r1], {%r10, %r11, %r12, %r13, %r14, %r15, %r16, %r17};
      tcgen05.wait::st.sync.aligned;
      tcgen05.ld.sync.aligned.)" +
                            load + R"(; tcgen05.wait::ld.sync.aligned;
      st.global.b32 [%mine], %r2;)"))[thread];
  };
  // The lane is in the second byte, and the column in the first.
  CHECK(cell_read_by("32x32b.x2.b32 {%r3, %r2}, [%r1]", 39) == 0x2701);
  CHECK(cell_read_by("16x32bx2.x1.b32 {%r2}, [%r1], 5", 19) == 0x0305);
  CHECK(cell_read_by("16x64b.x2.b32 {%r3, %r2}, [%r1]", 7) == 0x0903);
  CHECK(cell_read_by("16x128b.x1.b32 {%r3, %r2}, [%r1+0x100000]", 6) == 0x1902);
  CHECK(cell_read_by("16x256b.x1.b32 {%r3, %r4, %r5, %r2}, [%r1]", 32 + 6) == 0x2905);
}

/// Threads give a product of ones its A in tensor memory and its B in shared memory, and read the result.
Case product() {
  return with_columns(R"(
      mov.b32 %r2, 0x3f803f80;
      st.shared.b32 [%slot+1024], %r2;
      fence.proxy.async;
      tcgen05.st.sync.aligned.32x32b.x8.b32 [%r1+16], {%r2, %r2, %r2, %r2, %r2, %r2, %r2, %r2}; // of A
      tcgen05.wait::st.sync.aligned;
      tcgen05.fence::before_thread_sync;
      bar.sync 0; // operands
      tcgen05.fence::after_thread_sync; // to multiply
      add.u32 %r3, %s, 1024; shr.u32 %r3, %r3, 4; or.b32 %r3, %r3, 0x80000; mov.b64 %d0, {%r3, 0x4010};
      @%first tcgen05.mma.cta_group::1.kind::f16 [%r0], [%r0+16], %d0, 0x08040490, 0; // from zero
      @%first tcgen05.mma.cta_group::1.kind::f16 [%r0], [%r0+16], %d0, 0x08040490, 1;
      @%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+8];
      WAIT: mbarrier.try_wait.parity.shared.b64 %p0, [%s+8], 0; @!%p0 bra WAIT;
      tcgen05.fence::after_thread_sync; // to load
      tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r4}, [%r1+15];
      tcgen05.wait::ld.sync.aligned;
      st.global.b32 [%mine], %r4;)");
}

TEST_CASE("each step of a product's protocol is needed") {
  CHECK(std::bit_cast<float>(run_seeds(product())[77]) == 32);
  const auto lacking = [](const char* part, FaultKind kind) { return report_of(kind, without(product(), part)); };
  CHECK_THAT(lacking("fence.proxy", FaultKind::MissingFence), has_text("async proxy"));
  CHECK_THAT(lacking("// of A", FaultKind::Uninitialised), has_text("of tensor memory"));
  CHECK_THAT(lacking("wait::st", FaultKind::InFlight), has_text("tcgen05.wait"));
  CHECK_THAT(lacking("before_thread_sync", FaultKind::MissingFence), has_text("before_thread_sync must"));
  CHECK_THAT(lacking("// to multiply", FaultKind::MissingFence), has_text("after_thread_sync must"));
  CHECK_THAT(lacking("// from zero", FaultKind::Uninitialised), has_text("of tensor memory"));
  CHECK_THAT(lacking("tcgen05.commit", FaultKind::Deadlock), has_text("mbarrier"));
  CHECK_THAT(lacking("// to load", FaultKind::MissingFence), has_text("after_thread_sync must"));
  CHECK_THAT(lacking("wait::ld", FaultKind::InFlight), has_text("freed"));
  CHECK_THAT(lacking("dealloc", FaultKind::Illegal), has_text("without freeing"));
  for (const char* part : {"// operands", "WAIT:", "// all done"})
    CHECK_THROWS_AS(run_seeds(without(product(), part)), Fault);
}

TEST_CASE("a kernel with no tcgen05.fence at all is not asked for any") {
  const Case test = without(without(without(product(), "before_thread_sync"), "// to multiply"), "// to load");
  CHECK(std::bit_cast<float>(run_seeds(test)[0]) == 32);
  CHECK_THAT(report_of(FaultKind::InFlight, without(test, "wait::st")), has_text("tcgen05.wait"));
}

TEST_CASE("the rules of tensor memory") {
  const auto report = [](FaultKind kind, const std::string& body) { return report_of(kind, with_columns(body)); };
  const std::string store = "tcgen05.st.sync.aligned.32x32b.x1.b32 ";
  const std::string alloc = "@%w0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+4], ";
  CHECK_THAT(report(FaultKind::Illegal, "@!%w0 " + store + "[%r0], {%t};"), has_text("reaches only lanes"));
  CHECK_THAT(report(FaultKind::OutOfBounds, store + "[%r1+-1], {%t};"), has_text("is not allocated"));
  CHECK_THAT(report(FaultKind::Illegal, "add.u32 %r1, %r1, %t;" + store + "[%r1], {%t};"),
             has_text("same in every lane"));
  CHECK_THAT(report(FaultKind::Illegal, alloc + "48;"), has_text("power of two"));
  CHECK_THAT(report(FaultKind::Illegal, alloc + "64;"), has_text("fewer before"));
  CHECK_THAT(report(FaultKind::Illegal, "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + alloc + "32;"),
             has_text("permit"));
  CHECK_THAT(report(FaultKind::Unsupported, "tcgen05.relinquish_alloc_permit.cta_group::2.sync.aligned;"),
             has_text("another .cta_group"));
  CHECK_THAT(report_of(FaultKind::Deadlock, {.body = alloc + "512;" + alloc + "32;", .target = "sm_100a"}),
             has_text("32 free columns"));
  CHECK_THAT(report_of(FaultKind::Unsupported, {.body = alloc + "32;", .target = "sm_120a"}),
             has_text("needs sm_100a"));
}

TEST_CASE("Blackwell's sums take 16-bit floats, and its maxima three values") {
  const auto result = [](const std::string& code) {
    const std::string body =
        "mov.b16 %h0, 0x4000; mov.b16 %h1, 0x4200; mov.f32 %r1, 5.0;" + code + "st.global.b32 [%mine], %r0;";
    return std::bit_cast<float>(run({.body = body, .target = "sm_120"})[0]);
  };
  CHECK(result("fma.rn.f32.f16 %r0, %h0, %h1, %r1;") == 11);
  CHECK(result("sub.rn.f32.bf16 %r0, %h1, %r1;") == 27);
  CHECK(result("max.f32 %r0, 1.0, 2.0, %r1;") == 5);
}

TEST_CASE("a pair allocates only once both blocks are known to run") {
  Case test{.body = R"(barrier.cluster.arrive; barrier.cluster.wait; // started
      tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%s], 64;
      bar.sync 0; ld.shared.b32 %r0, [%s];
      tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r0, 64;)",
            .blocks = 2,
            .cluster = 2,
            .target = "sm_100a"};
  CHECK_NOTHROW(run_seeds(test));
  CHECK_THAT(report_of(FaultKind::Race, without(test, "// started")), has_text("has started"));
  test.cluster = 1;
  CHECK_THAT(report_of(FaultKind::Illegal, test), has_text("pairs of blocks"));
}

}  // namespace
}  // namespace tkw::sim::test
