package fleet

// NewGuaranteedShape derives the Shape of one container that is Guaranteed
// even if it leaves out CPU or memory, so that asking for whole CPUs alone
// gets exclusive ones.
func NewGuaranteedShape(spec ShapeSpec) *Shape {
	s := NewShape(spec)
	if s.QoS != Guaranteed {
		s.QoS = Guaranteed
		s.ExclusiveCPUs = s.ExclusiveCPUsOf(&s.Containers[0])
		s.SharedMilliCPU -= int64(s.ExclusiveCPUs) * Whole
		s.Key += "guaranteed"
	}
	return s
}
