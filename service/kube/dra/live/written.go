package live

import (
	"slices"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/topoplace/topoplace/service/fleet"
)

// The informer learns of our own writes only later. Until then they are kept
// in Devices.written, so that a device which was just allocated never looks free.

func (d *Devices) noteWritten(claim *resourceapi.ResourceClaim) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.written[keyOf(claim)] = claim
}

// ahead returns the writes that the informer lacks, and forgets the others. A claim
// that the informer no longer has was deleted, since only a known one is written.
func (d *Devices) ahead() map[fleet.Key]*resourceapi.ResourceClaim {
	d.mu.Lock()
	defer d.mu.Unlock()
	ahead := map[fleet.Key]*resourceapi.ResourceClaim{}
	for key, claim := range d.written {
		if d.isAhead(claim) {
			ahead[key] = claim
		} else {
			delete(d.written, key)
		}
	}
	return ahead
}

func (d *Devices) isAhead(claim *resourceapi.ResourceClaim) bool {
	cached := get[resourceapi.ResourceClaim](d.claims, claim.Namespace, claim.Name)
	if cached == nil {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(claim.ResourceVersion, cached.ResourceVersion)
	return err == nil && order > 0
}

// claim returns the latest version of a claim, or nil.
func (d *Devices) claim(namespace, name string) *resourceapi.ResourceClaim {
	if claim := d.ahead()[fleet.Key{Namespace: namespace, Name: name}]; claim != nil {
		return claim
	}
	return get[resourceapi.ResourceClaim](d.claims, namespace, name)
}

// claimsBy returns the latest versions of the claims that have a value in an index.
func (d *Devices) claimsBy(index, value string) []*resourceapi.ResourceClaim {
	ahead := d.ahead()
	claims := slices.DeleteFunc(lookUp[*resourceapi.ResourceClaim](d.claims, index, value), func(c *resourceapi.ResourceClaim) bool { return ahead[keyOf(c)] != nil })
	for _, claim := range ahead {
		if values, _ := d.claims.GetIndexer().GetIndexers()[index](claim); slices.Contains(values, value) {
			claims = append(claims, claim)
		}
	}
	return claims
}
