; C's fmod. Each round takes away the greatest power-of-two multiple of the divisor that fits.
; That is exact, since the two numbers are within a factor of two of each other.
define internal double @exact_remainder(double %a, double %b) noinline nounwind {
entry:
  %dividend = call double @llvm.fabs.f64(double %a)
  %divisor = call double @llvm.fabs.f64(double %b)
  %finite = fcmp olt double %dividend, 0x7FF0000000000000
  %divides = fcmp ogt double %divisor, 0.0
  %defined = and i1 %finite, %divides
  br i1 %defined, label %grow, label %undefined
undefined:
  ret double 0x7FF8000000000000
grow:
  %multiple = phi double [%divisor, %entry], [%doubled, %grow]
  %doubled = fadd double %multiple, %multiple
  %room = fcmp ole double %doubled, %dividend
  br i1 %room, label %grow, label %shrink
shrink:
  %step = phi double [%multiple, %grow], [%halved, %shrink]
  %rest = phi double [%dividend, %grow], [%left, %shrink]
  %fits = fcmp oge double %rest, %step
  %less = fsub double %rest, %step
  %left = select i1 %fits, double %less, double %rest
  %halved = fmul double %step, 0.5
  %more = fcmp ogt double %step, %divisor
  br i1 %more, label %shrink, label %done
done:
  %signed = call double @llvm.copysign.f64(double %left, double %a)
  ret double %signed
}
