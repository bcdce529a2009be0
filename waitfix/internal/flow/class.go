package flow

// A Class is a set of uses of the originals that must all move or all stay. It
// moves unless something in it has a reason to stay. Classes are the nodes of a union-find.
type Class struct {
	parent *Class
	reason string
}

// Root returns the one Class that stands for all that have been joined with c.
func (c *Class) Root() *Class {
	if c.parent == nil {
		return c
	}
	c.parent = c.parent.Root()
	return c.parent
}

// Reason returns why c stays on the original, or "" if it moves.
func (c *Class) Reason() string { return c.Root().reason }

// Stays reports whether c stays on the original.
func (c *Class) Stays() bool { return c.Reason() != "" }

// Hold makes c stay on the original. The first reason is the one that is reported.
func (c *Class) Hold(reason string) {
	if !c.Stays() {
		c.Root().reason = reason
	}
}

func (c *Class) join(other *Class) {
	if c.Root() != other.Root() {
		c.Hold(other.Reason())
		other.Root().parent = c.Root()
	}
}
