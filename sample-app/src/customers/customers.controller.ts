import { Body, Controller, Get, HttpCode, Param, Patch, Query, Req, UseGuards } from '@nestjs/common';
import { Transform } from 'class-transformer';
import { IsIn } from 'class-validator';
import { IdPipe } from '../common/validation.js';
import { CustomerGuard, type CustomerRequest } from './customer.guard.js';
import { CustomersService } from './customers.service.js';
import { type Profile, PROFILE_FIELDS, ProfileChanges } from './profile.js';

class ProfileQuery {
  @Transform(({ value }) => String(value).split(','))
  @IsIn(PROFILE_FIELDS, { each: true })
  fields: readonly (keyof Profile)[] = PROFILE_FIELDS;
}

@Controller('customers')
export class CustomersController {
  constructor(private readonly customers: CustomersService) {}

  @Get(':id/profile')
  profile(@Param('id', IdPipe) id: number, @Query() { fields }: ProfileQuery): Promise<Partial<Profile>> {
    return this.customers.profile(id, fields);
  }

  @Get(':id/common-interests/:other')
  commonInterests(@Param('id', IdPipe) id: number, @Param('other', IdPipe) other: number): Promise<string[]> {
    return this.customers.commonInterests(id, other);
  }

  @Patch('me/profile')
  @UseGuards(CustomerGuard)
  @HttpCode(204)
  update(@Req() request: CustomerRequest, @Body() changes: ProfileChanges): Promise<void> {
    return this.customers.update(request.customerId, changes);
  }
}
