#include "stoker/ops/state_space.hpp"

#include "runtime/calls/call.hpp"

namespace stoker {

Tensor causal_conv1d(const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& history,
                     const CausalConv1dOptions& options, const Contract& contract) {
  return call<"causal_conv1d">({&x, &w, &bias, &history}, &options, contract);
}
void causal_conv1d_into(const Tensor& out, const Tensor& x, const Tensor& w, const Tensor& bias,
                        const Tensor& history, const CausalConv1dOptions& options,
                        const Contract& contract) {
  call_into<"causal_conv1d">(out, {&x, &w, &bias, &history}, &options, contract);
}

ScanResult selective_scan(const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                          const Tensor& c, const Tensor& h0, const SelectiveScanOptions& options,
                          const Contract& contract) {
  Tensor outputs[2];
  call_many<"selective_scan">(outputs, InputList{&x, &dt, &a, &b, &c, &h0}, &options, contract);
  return {outputs[0], outputs[1]};
}
void selective_scan_into(const ScanResult& out, const Tensor& x, const Tensor& dt, const Tensor& a,
                         const Tensor& b, const Tensor& c, const Tensor& h0,
                         const SelectiveScanOptions& options, const Contract& contract) {
  Tensor outputs[]{out.y, out.h};
  call_many_into<"selective_scan">(outputs, InputList{&x, &dt, &a, &b, &c, &h0}, &options,
                                   contract);
}

ScanResult ssd_scan(const Tensor& x, const Tensor& dt, const Tensor& a, const Tensor& b,
                    const Tensor& c, const Tensor& h0, const SsdScanOptions& options,
                    const Contract& contract) {
  Tensor outputs[2];
  call_many<"ssd_scan">(outputs, InputList{&x, &dt, &a, &b, &c, &h0}, &options, contract);
  return {outputs[0], outputs[1]};
}
void ssd_scan_into(const ScanResult& out, const Tensor& x, const Tensor& dt, const Tensor& a,
                   const Tensor& b, const Tensor& c, const Tensor& h0,
                   const SsdScanOptions& options, const Contract& contract) {
  Tensor outputs[]{out.y, out.h};
  call_many_into<"ssd_scan">(outputs, InputList{&x, &dt, &a, &b, &c, &h0}, &options, contract);
}

}  // namespace stoker
